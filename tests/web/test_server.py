"""The server's guards and its accidents, without a browser."""

import errno
import io
import mimetypes
import time

import numpy as np
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.labels.editing import LabelFile
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import NO_OPTIONS
from neural_harmonics.web.server import create_app
from neural_harmonics.web.session import Session


class Tab:
    def __init__(self, client):
        self.client = client

    def get(self, path, **query):
        return self.client.get(f"/token/{path}", query_string=query)

    def post(self, path, **body):
        return self.client.post(f"/token/{path}", json=body)

    def label(self, labels, was=None):
        changes = [{"index": index, "label": label, "was": was} for index, label in labels.items()]
        return self.post("labels", changes=changes, reason="browsed")

    def until(self, holds):
        for _ in range(6000):
            if holds(state := self.get("state").json):
                return state
            assert not state["failure"]
            time.sleep(0.01)
        raise TimeoutError(state)


@pytest.fixture
def serve(trained, tmp_path):
    sessions = []

    def serve(data, encoder=None, **options):
        dataset = nh.Dataset(data, tmp_path / "t.csv", **options)
        sessions.append(session := Session(encoder or nh.load(trained), dataset, 60, 0))
        session.advisor.start()
        tab = Tab(create_app(session, "token").test_client())
        tab.until(lambda state: state["has_findings"])
        return tab

    yield serve
    for session in sessions:
        session.close()


@pytest.fixture
def tab(serve, folder):
    return serve(folder)


@pytest.fixture
def saved(folder, tmp_path):
    return lambda: LabelFile(tmp_path / "t.csv", open_contents(folder), NO_OPTIONS).labels


def test_the_guards_refuse(tab, saved):
    body = {"changes": [{"index": 0, "label": "a", "was": None}], "reason": "typical"}
    get, post = tab.client.get, tab.client.post
    for path in (
        "/",
        "/state",
        "/tokens/state",
        "/tökén/",
        "/wrong/static/main.js",
        "/x/images/0/small",
    ):
        assert get(path).status_code == 403
    for host in (
        "example.org",
        "localhost.example.org",
        "example.org:80",
        "127.0.0.1.example.org:1",
    ):
        assert get("/token/state", headers={"Host": host}).status_code == 403
    for origin in ("http://example.org", "http://localhost:9", "null"):
        assert post("/token/labels", json=body, headers={"Origin": origin}).status_code == 403
    assert post("/wrong/labels", json=body).status_code == 403
    assert post("/token/labels", data=str(body)).status_code == 415
    assert post("/token/labels", json={**body, "more": "x" * 3_000_000}).status_code == 413
    assert post("/token/labels", json={**body, "changes": [{"index": "0"}]}).status_code == 400
    for path in (
        "images/90/small",
        "images/-1/small",
        "images/00-red.png/small",
        "static/../server.py",
    ):
        assert tab.get(path).status_code == 404
    assert tab.label({0: "a", -1: "a"}).status_code == 404
    assert tab.get("images", order="size").status_code == 400
    assert saved() == {}
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert post("/token/labels", json=body, headers=tunnel).status_code == 200
    page = tab.get("")
    assert "&lt;b&gt;" in page.text
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_two_tabs_lose_nothing(tab, saved):
    other = Tab(tab.client.application.test_client())
    assert tab.label({0: "a"}).status_code == other.label({1: "b"}).status_code == 200
    clash = other.label({0: "b", 2: "b"})
    assert (clash.status_code, saved()) == (409, {0: "a", 1: "b"})
    assert "is now a" in clash.json["error"]
    assert other.label({0: "b"}, was="a").status_code == 200
    assert tab.label({0: None}, was="a").status_code == 409
    assert saved() == {0: "b", 1: "b"}


def test_a_table_edited_elsewhere_loses_nothing(tab, saved, tmp_path, folder):
    tab.label({0: "a"})
    stale, second = (tmp_path / "t.csv").read_text(), sorted(folder.iterdir())[1].name
    tab.label({2: "a"})
    (tmp_path / "t.csv").write_text(f"{stale}{second},b,\n")
    state = tab.label({3: "a"}).json
    assert saved() == {0: "a", 1: "b", 2: "a", 3: "a"}
    assert (state["restored"], [each["name"] for each in state["classes"]]) == (1, ["a", "b"])


def test_a_full_disk_loses_nothing_and_confirms_nothing(tab, saved, monkeypatch, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    tab.label({0: "a"})
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        refusal = tab.label({1: "b"})
        assert tab.post("classes", name="c", was="a").status_code == refusal.status_code == 422
    assert "No space left" in refusal.json["error"]
    assert (saved(), tab.get("state").json["labelled"]) == ({0: "a"}, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    assert tab.label({2: "b"}).status_code == 200
    assert saved() == {0: "a", 2: "b"}


def test_a_name_that_would_not_be_read_back_is_refused(tab, saved):
    tab.label({0: "cat"})
    for name in ["", " ", "CAT", "a|b", "a\0", "#N/A", "x" * 101]:
        assert tab.label({1: name}).status_code == 422, name
        assert saved() == {0: "cat"}


def test_predictions_fill_in_the_rest_and_never_reach_the_table(tab, saved):
    labels = {index: ["red", "green", "blue"][index % 3] for index in range(6)}
    version = tab.label(labels).json["version"]
    state = tab.until(lambda state: state["predicted_version"] == version and state["score"])
    assert [each["predicted"] for each in state["classes"]] == [30, 30, 30]
    assert saved() == labels
    unlabelled = tab.get("images", predicted="blue", labelled="false", order="sure").json
    assert {image["index"] for image in unlabelled["images"]} == set(range(8, 90, 3))
    confidences = [image["confidence"] for image in unlabelled["images"]]
    assert confidences == sorted(confidences, reverse=True)
    assert tab.get("images", label="red").json["total"] == 2
    assert tab.get("images", most=0.3).json["total"] == 0
    assert 0 < tab.get("images", novelty=0.8).json["total"] < 45
    alike = [image["index"] for image in tab.get("images", like=4).json["images"]]
    assert (alike[0], {index % 3 for index in alike[:30]}) == (4, {1})

    tab.label({index: labels[index % 3] for index in range(6, 30)})
    assert tab.until(lambda state: state["change"])["change"] == {"share": 0, "labels": 24}
    tab.label({30: "blue"})
    tab.until(lambda _: tab.get("findings").json["doubtful"])
    (doubtful,) = tab.get("findings").json["doubtful"]
    assert (doubtful["index"], doubtful["likely"]) == (30, "red")


def test_nothing_is_offered_from_a_test_split(serve, colours):
    state = serve(colours).get("state").json
    assert {image["split"] for image in state["offered"] + state["random"]} == {"train"}


@pytest.mark.parametrize("count", [1, 3])
def test_a_few_images_can_all_be_labelled(serve, pixels, count):
    tab = serve(pixels[:count])
    version = tab.label({index: "ab"[index % 2] for index in range(count)}).json["version"]
    assert not tab.until(lambda state: count == 1 or state["predicted_version"] == version)[
        "offered"
    ]


def test_a_deep_image_of_many_bands_is_shown_whole_and_bright(serve, rng, tmp_path, no_report):
    images = rng.integers(900, 1100, (8, 16, 24, 5)).astype(np.uint16)
    images[0, 0, 0] = 60_000
    tab = serve(images, nh.train(images, tmp_path / "run", steps=1))
    picture = Image.open(io.BytesIO(tab.get("images/1/large").data))
    assert picture.size == (24, 16)
    assert np.mean(picture) > 20


def test_classes_keep_the_tables_order_and_only_images_with_a_group_are_offered(
    serve, pixels, tmp_path
):
    rows = ["path,label,patient", "9,b,p1", "2,a,p2", *(f"{n},,p3" for n in range(10, 15))]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    state = (tab := serve(pixels)).get("state").json
    assert [each["name"] for each in state["classes"]] == ["b", "a"]
    assert {image["index"] for image in state["random"]} == set(range(10, 15))
    assert "has no group" in tab.label({0: "a"}).json["error"]


def test_groups_that_are_given_from_python_hold_on_the_page(serve, pixels):
    tab = serve(pixels, groups={str(row): f"p{row % 2}" for row in range(4)})
    assert {image["index"] for image in tab.get("state").json["random"]} == {0, 1, 2, 3}


def test_the_page_states_the_types_of_its_own_files(tab, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("main.js")[0] == "text/plain"
    for file, kind in [("main.js", "text/javascript"), ("label.css", "text/css")]:
        with tab.get(f"static/{file}") as response:
            assert response.content_type == f"{kind}; charset=utf-8"
    assert tab.get("static/absent.js").is_json
