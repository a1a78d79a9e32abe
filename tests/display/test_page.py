import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe

import neural_harmonics as nh
from neural_harmonics.cli import main
from neural_harmonics.runs.files import read_record, write_record

MARKUP = '"><img src=x onerror=alert(1)><b>&amp;'


@pytest.fixture(scope="module")
def pages(tmp_path_factory, colours, trained, vit_folder, stripes):
    root = tmp_path_factory.mktemp("pages")
    for index, path in enumerate(sorted(colours.glob("train/*/*.png"))):
        folder = root / "images" / f"{path.parent.name}{MARKUP}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"{MARKUP}{index}.png")
    nh.train(root / "images", root / MARKUP, steps=3, image_size=16)
    nh.probe(root / MARKUP, root / "images", against=trained)
    nh.adapt(vit_folder, stripes, adapted := root / f"adapted {MARKUP}")
    nh.report([root / MARKUP, trained, adapted], out=root / "all.html")
    shutil.copy(next(folder.iterdir()), root / "images" / f"blue{MARKUP}" / "copy.png")
    for index, path in enumerate(sorted(colours.glob("test/*/*.png"))[:4]):
        for copy in "ab":
            shutil.copy(path, folder / f"{MARKUP}{copy}{index}.png")
    nh.audit(trained, (root / "images").rename(root / f"images{MARKUP}"), root)
    reports = {"run": root / MARKUP / "report.html", "adapted": adapted / "report.html"}
    return reports | {"comparison": root / "all.html", "audit": root / "audit.html"}


@pytest.mark.parametrize("width", [360, 1440])
@pytest.mark.parametrize("kind", ["run", "adapted", "comparison", "audit"])
def test_a_page_is_whole_offline_and_keeps_names_as_text(browser, pages, kind, width):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda request: events.append(request.url))
    page.goto(pages[kind].as_uri())
    assert [event for event in events if not str(event).startswith("data:")] == [page.url]
    assert MARKUP in page.inner_text("header")
    assert page.locator("[onerror]").count() == 0
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 6
    assert min(widths) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    found = Axe().run(page)
    assert not found.violations_count, found.generate_report()
    sizes = "all => all.map(x => parseFloat(getComputedStyle(x).fontSize))"
    assert min(page.locator("body *").evaluate_all(sizes)) >= 12
    if kind == "run":
        assert page.evaluate(
            "[...document.querySelectorAll('.scrolls')].every(x => x.scrollWidth <= x.clientWidth)"
        )
        accuracy = read_record(pages[kind].with_name("probe.json"))["classifier"]["accuracy"]
        assert page.inner_text("h1") == f"{accuracy['value']:.1%} accurate"
        assert page.inner_text(".verdict") in {
            "Learning",
            "Matching views",
            "Stalled",
            "Worse than the start",
        }
        assert f"{MARKUP}/{MARKUP}" in page.inner_text(".named")
        assert all(part in page.inner_text("main") for part in ("Confusion", "Regression alone"))
    if kind == "adapted":
        assert page.inner_text(".chosen").split()[0] == "colour"


def test_a_report_is_rebuilt_from_a_moved_folder_alone(trained, tmp_path):
    moved = shutil.copytree(trained, tmp_path / trained.name)
    (moved / "report.html").unlink()
    assert main(["report", str(moved)]) == 0
    assert (moved / "report.html").read_bytes() == (trained / "report.html").read_bytes()


def test_a_killed_run_gets_a_report_that_says_so(run):
    for name in ("encoder.safetensors", "gallery.json"):
        (run / name).unlink()
    (run / "checks.jsonl").write_bytes((run / "checks.jsonl").read_bytes()[:-20])
    assert nh.report(run)[0]["verdict"] == "unknown"
    assert "unfinished" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"format": 2}', "Upgrade")])
def test_a_damaged_or_newer_file_is_named(run, text, message):
    (run / "gallery.json").write_text(text)
    with pytest.raises(nh.HarmonicsError, match=rf"gallery\.json .*{message}"):
        nh.report(run)


@pytest.mark.parametrize(
    ("eigenvalues", "gap"), [([0.065, 0.402, 0.116, 0.45], "h1"), ([0.1, 0.12, 0.5], "h2")]
)
def test_a_stray_eigenvalue_makes_no_gap_and_the_page_says_why_it_strays(run, eigenvalues, gap):
    gallery = read_record(run / "gallery.json") | {"eigenvalues": eigenvalues + [0.5] * 9}
    write_record(run / "gallery.json", gallery)
    nh.report(run)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert f"The widest gap follows {gap}." in page
    assert "need not rise" in page


def test_the_audit_shows_a_sets_one_training_image_and_counts_the_rest(trained, colours, tmp_path):
    images = shutil.copytree(colours, tmp_path / "images")
    for copy in range(11):
        shutil.copy(images / "train/red/00.png", images / f"test/red/latest_{copy:02}.png")
    paths = sorted(images.glob("*/*/*.png"))
    for number, path in enumerate(paths):
        shutil.copy(path, tmp_path / f"{path.stem}-{number}.png")
    rows = [f"{path.stem}-{number}.png,{path.parts[-3]}" for number, path in enumerate(paths)]
    (tmp_path / "list.csv").write_text("\n".join(["path,split", *rows]))
    nh.audit(trained, tmp_path / "list.csv", tmp_path / "out")
    page = (tmp_path / "out" / "audit.html").read_text(encoding="utf-8")
    copies = page.partition('id="copies"')[2].partition("</figure>")[0]
    assert (copies.count(".png (train)"), copies.count(".png (test)")) == (1, 7)
    assert "The other 4 are left out" in copies
