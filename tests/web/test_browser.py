"""The real command, driven in Chromium."""

import os
import signal
import socket
import sys
from urllib.parse import urlsplit

import forked
import pandas
import pytest
from playwright.sync_api import expect

import neural_harmonics as nh

PATIENCE = 120_000
SPELLED = {"red": "red", "green": "<b>green</b>", "blue": "=blue"}

expect.set_options(timeout=PATIENCE)


@pytest.fixture
def start(browser, fresh_interpreters, folder, tmp_path):
    servers, faults = [], []

    def start(encoder, width=1280, is_new_interpreter=False):
        words = "label", *encoder, folder, "--labels", tmp_path / "labels.csv", "--browser", "false"
        printed, output = fresh_interpreters.Pipe(duplex=False)
        call = [*map(str, words)], output, is_new_interpreter
        servers.append(server := fresh_interpreters.Process(target=forked.command, args=call))
        with output:
            server.start()
        with open(printed.fileno(), closefd=False) as lines:
            address = lines.readline().strip()
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        page.goto(address)
        return server, page

    yield start
    for server in servers:
        server.kill()
        server.join()
    assert faults == []


def shown(page):
    expect(page.locator("#skip")).to_have_attribute("aria-disabled", "false")
    return page.inner_text("#caption")


def expect_labelled(page, count):
    expect(page.locator("#tally")).to_have_text(f"{count} of 90 images labelled")


def press_label(page, count):
    name = SPELLED[shown(page).split("-")[1]]
    names = [text[2:] for text in page.locator("#choices button").all_text_contents()]
    if name in names:
        page.keyboard.press(str(names.index(name) + 1))
    else:
        page.keyboard.press("n")
        page.keyboard.type(f"{name}\n")
    expect_labelled(page, count)


def require_right(table, count):
    labels = pandas.read_csv(table).dropna(subset="label")
    truth = labels.iloc[:, 0].str.split("-").str[1].map(SPELLED)
    assert labels["label"].str.lstrip("'").tolist() == truth.tolist()
    assert len(labels) == count


def test_by_keyboard_then_again_after_a_kill(start, run, folder, tmp_path):
    server, page = start([run])
    for count in range(1, 6):
        press_label(page, count)
    skipped = shown(page)
    for key, is_back in [("s", False), ("u", True)]:
        shown(page)
        page.keyboard.press(key)
        caption = expect(page.locator("#caption"))
        (caption.to_have_text if is_back else caption.not_to_have_text)(skipped)
    page.keyboard.press("u")
    expect_labelled(page, 4)
    press_label(page, 5)
    with pytest.raises(nh.HarmonicsError, match="Another harmonics label"):
        nh.label(run, folder, labels=tmp_path / "labels.csv")
    with pytest.raises(nh.HarmonicsError, match="Choose another --port"):
        nh.label(run, folder, labels=tmp_path / "other.csv", port=urlsplit(page.url).port)
    if sys.platform == "linux":  # There, this is a loopback address too, but not the server's.
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", urlsplit(page.url).port))

    shown(page)
    server.kill()
    server.join()
    page.keyboard.press("1")
    expect(page.locator("#failure")).to_contain_text("cannot be reached")
    expect_labelled(page, 5)
    require_right(tmp_path / "labels.csv", 5)
    page.close()

    server, page = start(["--encoder", run], is_new_interpreter=True)
    for count in range(6, 10):
        press_label(page, count)
    expect(page.locator("#accuracy")).to_contain_text("of 9 labels")
    page.keyboard.press("Control+s")
    expect(page.locator("#saved")).to_contain_text("by cross-validation of 9 labels")
    assert page.locator("[onerror], #choices b").count() == 0
    require_right(tmp_path / "labels.csv", 9)
    require_right(tmp_path / "labels-predictions.csv", 90)
    assert set(nh.predict(run, folder)["labels"]) == set(SPELLED.values())
    os.kill(server.pid, signal.SIGINT)
    server.join(60)
    assert server.exitcode == 0


def test_by_mouse_on_a_phone_with_a_published_model(start, timm_folder, folder, tmp_path):
    (theirs := tmp_path / "labels-predictions.csv").write_text("Mine")
    _, page = start([timm_folder], width=360)
    for count in range(1, 10):
        name = shown(page).split("-")[1]
        if (choice := page.locator("#choices button", has_text=name)).count():
            choice.dblclick()  # It must not label the next image too.
        else:
            page.fill("#naming input", name)
            page.click("#naming button")
        expect_labelled(page, count)
    for name in ("green", "blue"):
        page.click(f"#classes button:text-is('{name}')")
        page.keyboard.type(f"{SPELLED[name]}\n")
        expect(page.locator("#choices")).to_contain_text(SPELLED[name])
    expect(page.locator("#classes tbody td:last-child")).to_have_text(["30"] * 3)

    page.click("nav >> text=Browse")
    page.select_option("[name=predicted]", label="red")
    expect(page.locator("#grid .card")).to_have_count(30)
    unlabelled = page.locator("#grid .predicted").count()
    page.wait_for_function(
        "() => [...document.querySelectorAll('#grid img')].every(x => x.complete)"
    )
    page.click("#select")
    page.click("#confirm")
    expect_labelled(page, 9 + unlabelled)
    page.click("#map")
    expect(page.locator("#unlike")).to_be_enabled()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("nav >> text=Review")
    expect(page.locator("#review")).to_contain_text("Near copies (0)")

    page.click("#save")
    expect(page.locator("#saved")).to_contain_text("labels-predictions-2.csv")
    require_right(tmp_path / "labels.csv", 9 + unlabelled)
    assert (
        pandas.read_csv(tmp_path / "labels.csv")["chosen_as"] == "confirmed"
    ).sum() == unlabelled
    assert theirs.read_text() == "Mine"
    assert set(nh.predict(tmp_path / "labels-run", folder)["labels"]) == set(SPELLED.values())
