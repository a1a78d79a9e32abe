import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("quick_scores")

ROOT = Path(__file__).parents[1]
PRINTED = {
    "completion.py": r"side information: 0\.000",
    "eigenmaps.py": r"\[0\.04 0\.04 0\.1[45] ",
    "own_loop.py": r"loss fell: True",
    "own_method.py": r"\(3, 128\)",
    "own_table.py": r"\| floor_only \| 1 \| [\d.| ]+ \| 2 \| 32 \| 10 \|",
    "own_parts.py": r"\(3, 128\)",
}


@pytest.mark.usefixtures("no_report", "quick_finish")
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script)
    assert re.search(PRINTED[script.name], capsys.readouterr().out)


@pytest.fixture
def users_folder(vit_folder, save_image, rng, tmp_path, monkeypatch, no_report):
    """Light and dark images, twelve labels, and a tiny model under the default encoder's name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(vit_folder, "facebook/dinov2-small")
    names = [f"images/{number}.png" for number in range(64)]
    for number, name in enumerate([*names, "new-images/a.png", "new-images/b.png"]):
        noise = rng.integers(0, 60, (32, 32, 3), dtype="uint8")
        save_image(tmp_path / name, noise + 190 * (number % 2))
    rows = [f"{number}.png,{('dark', 'light')[number % 2]}\n" for number in range(12)]
    Path("labels.csv").write_text("".join(["path,label\n", *rows]), encoding="utf-8")


@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("page", ["README.md", "docs/index.md"])
def test_the_first_python_that_a_user_reads_runs_as_written(page, capsys):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))
    exec("".join(blocks), {})
    printed = capsys.readouterr().out
    assert "The classifier is right on 100.0% of images" in printed
    assert "['dark' 'light']\n" in printed


@pytest.mark.usefixtures("users_folder")
def test_the_readmes_first_commands_run_as_written():
    page = (ROOT / "README.md").read_text(encoding="utf-8")
    for line in re.search(r"(?s)```sh\n(harmonics .*?)```", page)[1].splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 0
    rows = Path("classes.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert [row.split(",")[:2] for row in rows] == [["a.png", "dark"], ["b.png", "light"]]


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda path: path.name)
def test_links_outside_the_manual_lead_somewhere(page):
    """`make docs` checks those in the manual."""
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "reference" / "python.md").read_text(encoding="utf-8")
    assert set(re.findall(r"(?m)^::: neural_harmonics\.(\w+)$", page)) == set(nh.__all__)
    # A loss has the name of its module, so the page must name each one.
    assert set(re.findall(r"::: neural_harmonics\.losses\.\w+\.(\w+)", page)) == set(
        nh.losses.__all__
    )


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/extending.md"])
def test_the_pages_about_the_code_name_real_files_and_definitions(page):
    text, source = (ROOT / page).read_text(encoding="utf-8"), Path(nh.__file__).parent
    for path in re.findall(r"`(\w+/[\w/.]*)`", text):
        assert (source / path).exists() or (ROOT / path).exists(), path
    for name, path in re.findall(r"`(\w+)`,? in\s`([\w/]+\.py)`", text):
        assert re.search(rf"(?m)^ *(def |class )?{name}\b", (source / path).read_text("utf-8")), (
            name
        )
