import time

import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.data.labels.editing import LabelFile
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import NO_OPTIONS
from neural_harmonics.web.server import create_app
from neural_harmonics.web.session import Session

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def folder(tmp_path_factory, save_image):
    """A flat folder of 90 images. Each name has the image's tint, and markup."""
    root, rng = tmp_path_factory.mktemp("folder") / "<b>", np.random.default_rng(0)
    for number in range(90):
        image = rng.integers(0, 100, (24, 32, 3), dtype=np.uint8)
        image[..., number % 3] += 150
        save_image(root / f"{number:02}-{['red', 'green', 'blue'][number % 3]}-{MARKUP}.png", image)
    return root


class Tab:
    """A page without a browser. It gives classes by name, and looks up their slots."""

    def __init__(self, session):
        self.session, self.client = session, create_app(session, "token").test_client()

    def get(self, path, **query):
        return self.client.get(f"/token/{path}", query_string=query)

    def post(self, path="changes", **body):
        return self.client.post(f"/token/{path}", json=body)

    @property
    def state(self):
        return self.get("state").json

    @property
    def slots(self):
        return {each["name"]: each["slot"] for each in self.state["classes"]}

    def label(self, labels, was=None, reason="browsed"):
        was = self.slots.get(was)
        changes = [{"index": index, "label": label, "was": was} for index, label in labels.items()]
        return self.post(label=changes, reason=reason)

    def until(self, holds):
        for _ in range(6000):
            if holds(state := self.state):
                return state
            assert not state["failure"]
            time.sleep(0.01)
        raise TimeoutError(state)

    def settled(self):
        return self.until(lambda s: s["version"] == s["scored_version"] == s["predicted_version"])


@pytest.fixture
def serve(trained, tmp_path):
    """Without `reads`, no image is embedded until the test starts the session's workers."""
    sessions = []

    def serve(data, encoder=None, most=60, reads=True, **options):
        dataset = nh.Dataset(data, tmp_path / "t.csv", **options)
        sessions.append(session := Session(encoder or nh.load(trained), dataset, most, 0))
        tab = Tab(session)
        if reads:
            session.workers.start()
            tab.until(lambda state: state["has_findings"])
        return tab

    yield serve
    for session in sessions:
        session.workers.stop()
        session.saver.wait()


@pytest.fixture
def tab(serve, folder):
    return serve(folder)


@pytest.fixture
def saved(folder, tmp_path):
    return lambda: LabelFile(tmp_path / "t.csv", open_contents(folder), NO_OPTIONS).labels
