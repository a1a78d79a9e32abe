"""The server's guards and its accidents, without a browser."""

import errno
import io
import mimetypes
import shutil

import numpy as np
import pytest
from PIL import Image

import neural_harmonics as nh


def test_the_guards_refuse(tab, saved):
    body = {"label": [{"index": 0, "label": "a", "was": None}], "reason": "typical"}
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
        assert post("/token/changes", json=body, headers={"Origin": origin}).status_code == 403
    assert post("/wrong/changes", json=body).status_code == 403
    assert post("/token/changes", data=str(body)).status_code == 415
    assert post("/token/changes", json={**body, "more": "x" * 3_000_000}).status_code == 413
    assert post("/token/changes", json={**body, "label": [{"index": "0"}]}).status_code == 400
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
    assert post("/token/changes", json=body, headers=tunnel).status_code == 200
    page = tab.get("")
    assert "&lt;b&gt;" in page.text
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_two_tabs_lose_nothing(tab, saved):
    other = type(tab)(tab.session)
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
        assert tab.post(rename=0, to="c").status_code == refusal.status_code == 422
    assert "No space left" in refusal.json["error"]
    assert (saved(), tab.get("state").json["labelled"]) == ({0: "a"}, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"t.csv", "t.csv.page.json"}
    assert tab.slots == {"a": 0}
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
    unlabelled = tab.get("images", predicted=2, only="unlabelled", order="sure").json
    assert {image["index"] for image in unlabelled["images"]} == set(range(8, 90, 3))
    confidences = [image["confidence"] for image in unlabelled["images"]]
    assert confidences == sorted(confidences, reverse=True)
    assert tab.get("images", label=0).json["total"] == 2
    assert tab.get("images", least=0, most=0.3).json["total"] == 0
    assert tab.get("images", novelty=0.8).json["total"] == 18
    alike = [image["index"] for image in tab.get("images", like=4).json["images"]]
    assert (alike[0], {index % 3 for index in alike[:30]}) == (4, {1})

    tab.label({index: labels[index % 3] for index in range(6, 30)})
    assert tab.until(lambda state: state["change"])["change"] == {"share": 0, "labels": 24}
    tab.label({30: "blue"})
    tab.until(lambda state: state["doubts"])
    ((doubtful,),) = [each["images"] for each in tab.get("findings/doubtful/9").json["findings"]]
    assert (doubtful["index"], doubtful["likely"]) == (30, 0)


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
    assert {image["index"] for image in state["random"] + state["offered"]} <= {*range(10, 15)}
    assert "has no group" in tab.label({0: "a"}).json["error"]
    tab.post(skip=14, reason="random")
    state = tab.label(dict.fromkeys(range(10, 14), "a")).json
    assert (state["offered"], state["random"]) == ([], [])
    assert "Without a group: 17." in state["why_none"]
    assert "Skipped: 1." in state["why_none"]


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


def test_an_old_address_gets_a_page_that_says_what_to_do(tab):
    answer = tab.client.get("/old/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert (answer.status_code, answer.mimetype) == (403, "text/html")
    assert "address that it printed last" in answer.text


def test_labelling_begins_before_any_image_is_embedded(serve, folder, saved):
    tab = serve(folder, reads=False)
    state = tab.state
    assert (state["read"], state["reason"], state["stage"][0]) == (
        0,
        "random",
        "Preparing the encoder",
    )
    assert tab.get(f"images/{state['offered'][0]['index']}/large").status_code == 200
    assert tab.get("images").json["total"] == 90
    assert tab.get("images", order="sure").json["lacks"] == "predictions"
    assert tab.get("images", like=3).json["lacks"] == "likeness"
    tab.label(labels := {index: "rgb"[index % 3] for index in range(6)})
    tab.session.workers.start()
    tab.until(lambda state: [each["predicted"] for each in state["classes"]] == [30] * 3)
    assert saved() == labels


def test_reading_in_parts_gives_the_features_of_one_pass(serve, folder, trained, monkeypatch):
    monkeypatch.setattr("neural_harmonics.web.reading._FIRST_PART", 1)
    expected = nh.load(trained).features(folder).values
    np.testing.assert_allclose(serve(folder).session.images.features, expected, atol=1e-4)


def test_a_damaged_image_says_why_and_is_not_offered(serve, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("neural_harmonics.web.reading._FIRST_PART", 1)
    first = min(shutil.copytree(folder, tmp_path / "images").iterdir())
    first.write_bytes(first.read_bytes()[:200])
    (tmp_path / "t.csv").write_text(f"path,label\n{first.name},a\n")  # So it is a part by itself.
    tab = serve(first.parent, most=90)
    assert "Truncated" in tab.get("images/0/small").json["error"]
    tab.label({0: None}, was="a")
    state = tab.label(dict.fromkeys(range(1, 90), "a")).json
    assert (state["offered"], state["failure"]) == ([], None)
    assert "not readable: 1." in state["why_none"]


@pytest.mark.parametrize(("share", "count"), [(0.95, 5), (0.99, 1)])
def test_the_most_novel_images_are_as_many_as_is_said(
    serve, folder, tmp_path, save_image, share, count
):
    shutil.copytree(folder, tmp_path / "images")
    save_image(tmp_path / "images" / "white.png", np.full((24, 32, 3), 255, np.uint8))
    page = serve(tmp_path / "images", most=91).get("images", novelty=share, order="novel").json
    assert (page["total"], page["images"][0]["id"]) == (count, "white.png")


def test_contrast_and_bands_are_chosen_for_each_picture(serve, rng):
    images = rng.integers(100, 110, (6, 16, 16, 3), dtype=np.uint8)
    images[..., 0], images[:, 8:, :, 1] = 200, 130
    tab = serve(images, reads=False)

    def picture(**look):
        return np.array(Image.open(io.BytesIO(tab.get("images/0/large", **look).data)), int)

    np.testing.assert_allclose(picture(bands="1"), 200, atol=2)
    assert np.abs(picture(bands="3, 2, 1") - images[0, ..., ::-1]).mean() < 2
    stretched = picture(bands="2", contrast="stretched")
    np.testing.assert_allclose(stretched[..., 0], (images[0, ..., 1] - 100) * 8.5, atol=8)
    assert picture(bands="3", contrast="equalised").mean() == pytest.approx(128, abs=12)
    for bands in ("4", "0", "1,2", "red"):
        assert "from 1 to 3" in tab.get("images/0/large", bands=bands).json["error"]
