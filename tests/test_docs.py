import re
import runpy
from pathlib import Path

import pytest

import neural_harmonics as nh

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


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_pages_about_the_code_name_real_files_and_definitions(page):
    text, source = (ROOT / "docs" / page).read_text(encoding="utf-8"), Path(nh.__file__).parent
    for path in re.findall(r"`(\w+/[\w/.]*)`", text):
        assert (source / path).exists() or (ROOT / path).exists(), path
    for name, path in re.findall(r"`(\w+)`,? in\s`([\w/]+\.py)`", text):
        assert re.search(rf"(?m)^ *(def |class )?{name}\b", (source / path).read_text("utf-8")), (
            name
        )
