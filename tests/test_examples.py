import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRINTED = {
    "completion.py": r"side information: 0\.000",
    "eigenmaps.py": r"\[0\.04 0\.04 0\.1[45] ",
    "own_parts.py": r"\(3, 128\)",
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script)
    assert re.search(PRINTED[script.name], capsys.readouterr().out)


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name
)
def test_links_in_the_docs_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
