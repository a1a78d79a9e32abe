"""Models that cannot be opened. The hub here is a server of our own, on loopback."""

import socket
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import hf_hub_download

from neural_harmonics.cli import main

CONFIG = b'{"model_type": "bert"}'


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code = 401, "RepoNotFound"
        if self.path.startswith("/owner/gated/"):
            status, code = 401, "GatedRepo"
        elif self.path.startswith("/owner/text/"):
            status, code = (
                (200, "") if self.path.endswith("/config.json") else (404, "EntryNotFound")
            )
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "0" * 40, "ETag": '"1"'}
        for name, value in (headers | {"Content-Length": len(CONFIG)}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)

    def log_message(self, *_):
        pass


@pytest.fixture
def use_port(tmp_path, monkeypatch):
    def use(port):
        download = partial(
            hf_hub_download,
            endpoint=f"http://127.0.0.1:{port}",
            cache_dir=tmp_path / "hub",
            token=False,
        )
        monkeypatch.setattr("neural_harmonics.models.hub.hf_hub_download", download)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return use


def refusal(name, capsys):
    assert main(["export", name, "--format", "onnx", "--out", "model.onnx"]) == 2
    return capsys.readouterr().err.partition("harmonics: ")[2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("owner/mistyped", "does not offer a model named owner/mistyped. Check the spelling"),
        ("owner/gated", "is gated. Accept its terms"),
        ("owner/text", "is a bert with no preprocessor_config.json, so it is not for images"),
        ("resnet18.a1_in1", "Did you mean resnet18.a1_in1k"),
        ("./runs/first", "runs/first is not a finished run"),
    ],
)
def test_the_cause_and_the_remedy_are_named(name, words, use_port, capsys):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_port(server.server_port)
        message = refusal(name, capsys)
        server.shutdown()
    assert words in message
    assert len(message.splitlines()) == 1


def test_no_connection(use_port, capsys, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # The hub's client waits, and tries again.
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_port(deaf.getsockname()[1])
        assert refusal("owner/model", capsys).startswith("Cannot reach Hugging Face")
