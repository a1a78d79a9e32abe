"""Slips of the hand, the way between views, and accessibility, in Chromium."""

import shutil
import threading

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from werkzeug.serving import make_server

import neural_harmonics as nh

TINTS = {index: ["red", "green", "blue"][index % 3] for index in range(90)}
FEW = dict([*TINTS.items()][:6])
CONTROLS = "button, select, input, canvas"

expect.set_options(timeout=120_000)


@pytest.fixture
def show(browser):
    servers, pages, faults = [], [], []

    def show(tab, address="", width=1440):
        servers.append(server := make_server("127.0.0.1", 0, tab.client.application, threaded=True))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(f"http://127.0.0.1:{server.port}/token/#{address}")
        return page

    yield show
    for page, server in zip(pages, servers, strict=True):
        page.close()
        server.shutdown()
        server.server_close()
    assert faults == []


@pytest.fixture
def taught(tab):
    tab.label(FEW)
    tab.settled()
    return tab


def offered(page):
    expect(page.locator("#skip")).to_have_attribute("aria-disabled", "false")
    return int(page.inner_text("#caption")[:2])


def loaded(page, count):
    expect(page.locator("#grid .card")).to_have_count(count)
    page.wait_for_function(
        "() => [...document.querySelectorAll('#grid img')].every(x => x.complete)"
    )


def expect_labelled(page, count):
    expect(page.locator("#tally")).to_contain_text(f"{count} of")


def places(page):
    boxes = f"""() => [...document.querySelectorAll('{CONTROLS}')].filter(x => x.offsetWidth)
        .map(x => [x.id || x.name || x.parentNode.id + x.title, x.getBoundingClientRect().toJSON()])
    """
    return dict(page.evaluate(boxes))


def test_a_key_labels_only_an_image_that_has_been_seen(show, taught, saved):
    page = show(taught)
    first = offered(page)
    # The page's own clock spaces the presses, so that a busy machine cannot spread them.
    page.evaluate("""async () => {
        const key = {key: "1", bubbles: true};
        const press = () => document.body.dispatchEvent(new KeyboardEvent("keydown", key));
        document.querySelector("#picture").addEventListener("load", press, {once: true});
        press(), press(), setTimeout(press, 40);
    }""")
    expect_labelled(page, 7)
    assert offered(page) != first
    assert saved() == FEW | {first: "red"}


@pytest.mark.parametrize("width", [360, 1440])
def test_no_control_moves_whatever_the_page_says(show, taught, width):
    page = show(taught, width=width)
    offered(page)
    before = {name: box for name, box in places(page).items() if box["top"] < 800}

    def require_still():
        assert {name: box for name, box in places(page).items() if name in before} == before

    page.keyboard.press("s")
    expect(page.locator("#last")).to_contain_text("Undo takes back skipping")
    page.click("#undo")
    expect(page.locator("#notice")).to_contain_text("Took back skipping")
    require_still()
    offered(page)
    page.fill("#naming input", "RED")
    page.click("#naming button")
    expect(page.locator("#failure")).to_contain_text("a class red already")
    require_still()
    for count in range(7, 16):
        offered(page)
        page.fill("#naming input", f"a class with a long name, number {count}")
        page.keyboard.press("Enter")
        expect_labelled(page, count)
    require_still()


def test_a_refused_name_is_corrected_without_typing_shortcuts(show, taught, saved):
    page = show(taught)
    image = offered(page)
    page.keyboard.type("nrust;\n")
    expect(page.locator("#failure")).to_contain_text("cannot have ;")
    page.keyboard.press("Backspace")
    page.keyboard.type(" 1 sun\n")
    expect_labelled(page, 7)
    assert saved() == FEW | {image: "rust 1 sun"}


def test_classes_are_renamed_merged_and_removed_and_keep_their_keys(show, taught, saved):
    page = show(taught, "view=browse&predicted=0&only=unlabelled")
    loaded(page, 28)
    page.click("#grid .pick >> nth=0")
    blue = page.locator("#choices button", has_text="blue")
    look = blue.bounding_box(), blue.get_attribute("style"), blue.inner_text()
    page.click("#classes button:text-is('red')")
    page.keyboard.type("Blue\n")
    expect(page.locator("#refusal")).to_contain_text("a class blue already")
    page.fill("#renaming input", "rose")
    page.keyboard.press("Enter")
    page.click("#confirm")
    expect_labelled(page, 7)
    page.click("#classes button:text-is('green')")
    page.select_option("#merging select", label="blue")
    page.click("#merging button")
    expect(page.locator("#choices button")).to_have_text(["1 rose", "3 blue"])
    assert saved() == {index: "blue" if index % 3 else "rose" for index in range(7)}
    page.click("#classes button:text-is('rose')")
    page.click("text=Remove it, and its 3 labels")
    expect_labelled(page, 4)
    assert (blue.bounding_box(), blue.get_attribute("style"), blue.inner_text()) == look
    for words in ("removing the class rose", "merging green into blue"):
        page.keyboard.press("u")
        expect(page.locator("#notice")).to_have_text(f"Took back {words}.")
    assert saved() == {index: TINTS[index].replace("red", "rose") for index in range(7)}


@pytest.mark.usefixtures("no_report", "quick_scores")
def test_bulk_actions_leave_test_images_out_and_make_no_evidence(show, serve, run, colours):
    tab = serve(colours, nh.load(run))
    ids = [*tab.session.images.ids]
    tab.label({n: ids[n].split("/")[1] for n in range(48) if "train" in ids[n] and n % 12 < 3})
    score = tab.settled()["score"]
    page = show(tab, "view=browse&predicted=0&only=unlabelled")
    loaded(page, 9)
    page.click("#grid .pick >> nth=0")
    expect(page.locator("#selection")).to_have_text("1 selected")
    page.keyboard.press("1")
    expect(page.locator("#notice")).to_contain_text("count as confirmed")
    page.select_option("[name=predicted]", "")
    loaded(page, 38)
    expect(page.locator("#grid .mark")).to_have_text(["test"] * 12)
    page.click("#select")
    page.click("text=Confirm 26 predictions")
    expect_labelled(page, 36)
    assert tab.settled()["score"]["accuracy"] == score["accuracy"]
    page.click("#save")
    expect(page.locator("#saved")).to_contain_text("by cross-validation of 9 labels")

    page.click("#grid .pick >> nth=0")
    expect(page.locator("#caption")).to_contain_text("test image · no label")
    page.click("#choices button >> nth=0")
    expect(page.locator("#saved")).to_contain_text("before your latest changes")
    expect(page.locator("#saved")).to_contain_text("t-predictions.csv")


def test_back_and_reload_keep_the_view_the_filters_and_the_selection(show, taught, saved):
    page = show(taught)
    first = offered(page)
    page.click("nav >> text=Browse")
    page.select_option("[name=only]", "unlabelled")
    expect(page.locator("#found")).to_contain_text("1–60 of 84")
    loaded(page, 60)
    page.click("#grid .pick >> nth=0")
    page.click("#next")
    expect(page.locator("#selection")).to_have_text("1 selected, 1 of them on other pages")
    page.reload()
    expect(page.locator("#found")).to_contain_text("61–84 of 84")
    page.click("#grid .alike >> nth=0")
    expect(page.locator("#grid .card >> nth=0")).to_contain_text("query")
    expect(page.locator("#found")).to_contain_text("of 84 images, most like 66-red")
    page.go_back()
    expect(page.locator("#found")).to_contain_text("61–84 of 84")
    expect(page.locator("[name=only]")).to_have_value("unlabelled")
    page.keyboard.press("Escape")
    page.keyboard.press("1")  # The page asks first, and is refused.
    page.once("dialog", lambda dialog: dialog.accept())
    page.keyboard.press("2")
    expect_labelled(page, 7)
    assert saved() == FEW | {6: "green"}

    page.click("nav >> text=Label")
    first = offered(page)
    page.keyboard.press("l")
    expect(page.locator("#grid .mark")).to_be_visible()
    loaded(page, 60)
    page.click("#grid .pick >> nth=0")
    expect(page.locator("#selection")).to_have_text("1 selected")
    page.keyboard.press("3")
    expect_labelled(page, 8)
    page.go_back()
    assert (offered(page) != first, saved()[first]) == (True, "blue")


def test_an_image_that_a_new_filter_hides_is_not_labelled(show, taught, saved):
    page = show(taught, "view=browse&only=unlabelled&predicted=0")
    loaded(page, 28)
    page.click("#grid .pick >> nth=0")
    expect(page.locator("#selection")).to_have_text("1 selected")
    page.select_option("[name=predicted]", "1")
    expect(page.locator("#selection")).to_have_text("0 selected")
    loaded(page, 28)
    page.click("#grid .pick >> nth=0")
    expect(page.locator("#selection")).to_have_text("1 selected")
    page.keyboard.press("3")
    expect_labelled(page, 7)
    assert saved() == FEW | {7: "blue"}


def test_any_image_opens_whole_with_its_name_group_and_neighbours(show, serve, folder):
    page = show(serve(folder, group_pattern=r"^(\d)"), "view=browse")
    page.click("#grid .open >> nth=14")
    expect(page.locator("#caption")).to_contain_text(
        "14-blue-<img src=x onerror=alert(1)>.png · group 1"
    )
    expect(page.locator("#neighbours .name")).to_contain_text(["blue"] * 12)
    picture = page.locator("#picture")
    expect(picture).to_have_js_property("naturalWidth", 32)
    expect(picture).to_have_css("object-fit", "contain")
    width = picture.bounding_box()["width"]
    page.keyboard.press("+")
    assert picture.bounding_box()["width"] == pytest.approx(2 * width, rel=0.03)
    page.fill("[name=bands]", "7")
    page.keyboard.press("Enter")
    expect(page.locator("#failure")).to_have_text("Give one band or three, from 1 to 3.")
    assert "bands" not in page.url
    page.select_option("[name=contrast]", "stretched")
    expect(picture).to_have_attribute("src", "images/14/full?contrast=stretched")
    expect(picture).to_be_visible()


def test_every_doubt_is_reached_and_a_keep_is_remembered_and_undone(show, serve, folder, saved):
    (tab := serve(folder)).label(TINTS)
    tab.settled()
    tab.session.workers.stop()
    tab.session.scorer.doubtful = [(row, row % 3, (row + 1) % 3) for row in range(60)]
    page = show(tab, "view=review")
    page.click("text=Show 12 more")
    expect(page.locator("#doubtful .card")).to_have_count(60)
    page.click("[data-key='change 58']")
    page.click("[data-key='keep 59']")
    page.click("[data-key='keep 0']")
    expect(page.locator("#doubtful >> text=Kept")).to_have_count(2)
    page.reload()
    expect(page.locator("#doubtful h2")).to_have_text("Doubtful labels (57)")
    page.keyboard.press("u")
    expect(page.locator("#notice")).to_contain_text("Took back keeping 00-red")
    expect(page.locator("#doubtful h2")).to_have_text("Doubtful labels (58)")
    assert saved() == TINTS | {58: "blue"}
    assert [*serve(folder, reads=False).session.editor.now.notes.kept.values()] == [2]


def test_the_page_says_why_an_image_is_missing_and_what_it_waits_for(show, serve, folder, tmp_path):
    tab = serve(shutil.copytree(folder, tmp_path / "images"), reads=False)
    tab.post(add="red")
    gone = tab.state["offered"][0]["index"]
    sorted((tmp_path / "images").iterdir())[gone].write_bytes(b"")
    page = show(tab)
    expect(page.locator("#waiting")).to_contain_text("This image cannot be shown")
    assert offered(page) == gone
    page.keyboard.type("1s")
    expect(page.locator("#last")).to_contain_text("skipping")
    assert tab.state["labelled"] == 0
    page.goto(page.url + "view=browse&only=skipped")
    expect(page.locator("#grid .pick")).to_contain_text("This image cannot be shown")
    page.select_option("[name=only]", "")
    page.select_option("[name=novelty]", "0.95")
    expect(page.locator("#found")).to_contain_text("once every image has been read")
    expect(page.locator("#stage")).to_have_text("Preparing the encoder")
    tab.session.workers.start()
    expect(page.locator("#grid .card")).to_have_count(5)


@pytest.mark.parametrize("width", [360, 1440])
def test_every_view_fits_and_axe_finds_nothing(show, serve, folder, tmp_path, save_image, width):
    images = shutil.copytree(folder, tmp_path / "images")
    for copy in range(10):
        shutil.copy(min(folder.iterdir()), images / f"copy{copy}.png")
    save_image(images / "white.png", np.full((24, 32, 3), 255, np.uint8))
    (tab := serve(images)).label(dict([*TINTS.items()][:30]) | {30: "blue"})
    for number in range(29):
        tab.post(add=f"class {number}")
    tab.label({31: "green"})
    tab.settled()
    page = show(tab, width=width)
    views = {"": "#recent .card", "view=browse": "#grid .card", "view=review": "text=and 3 more"}
    for address, last in [*views.items(), ("view=image&image=2", "#neighbours .card"), (None, "")]:
        if address is None:
            page.click("#classes button >> nth=0")
        else:
            page.goto(f"{page.url.partition('#')[0]}#{address}")
            expect(page.locator(last).first).to_be_visible()
            expect(page.locator("#choices button").first).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()


def test_evidence_is_shown_only_where_the_prediction_is(show, taught):
    page = show(taught, "view=image&image=7")
    page.check("#evidence input")
    expect(page.locator("#caption")).to_contain_text("the heat speaks for green")
    page.wait_for_function("() => picture.src.includes('evidence') && picture.naturalWidth === 32")
    heated, plain = (taught.get(f"images/7/{kind}").data for kind in ("evidence", "large"))
    assert heated != plain
    page.click("nav >> text=Label")
    offered(page)
    assert "evidence" not in page.get_attribute("#picture", "src")


def test_new_images_that_are_unlike_the_saved_classifiers_are_offered_first(
    show, serve, folder, run, tmp_path, save_image, rng
):
    images = shutil.copytree(folder, tmp_path / "images")
    nh.fit(images, run, labels=[*TINTS.values()], encoder=run)
    for number in range(90, 93):
        save_image(images / f"{number}.png", rng.integers(200, 256, (24, 32, 3), dtype=np.uint8))
    (tab := serve(images, nh.load(run), most=20)).until(lambda state: state["reason"] == "novel")
    page = show(tab)
    assert offered(page) >= 90
    expect(page.locator("#caption")).to_contain_text("It is new, and unlike")
