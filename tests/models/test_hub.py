"""Models that cannot be opened. The hub here is a server of our own, on loopback."""

import hashlib
import json
import shutil
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
from huggingface_hub import constants

import neural_harmonics as nh
from neural_harmonics.cli import main

COMMIT = "1" * 40
REFUSALS = {
    "gated": (401, "GatedRepo"),
    "gated-for-you": (403, "GatedRepo"),
    "denied": (403, ""),
    "unknown": (404, ""),
    "busy": (503, ""),
}
CONFIGS = {
    "text": {"model_type": "bert"},
    "speech": {"model_type": "whisper"},
    "chat": {"model_type": "llava"},
    "depth": {"model_type": "depth_anything"},
    "newer": {"model_type": "not_yet_written"},
    "newer-timm": {"architecture": "not_yet_written"},
    "coded": {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}},
    "quantised": {"model_type": "vit", "quantization_config": {"quant_method": "fp8"}},
    "bare": {"model_type": "vit"},
    "foreign": {"layers": 3},
    "no-weights": {"architecture": "test_resnet", "pretrained_cfg": {}},
}


class Hub(BaseHTTPRequestHandler):
    """It serves the folders in `server.root`, whose only revision is the file `revision`."""

    def answer(self):
        parts = [*map(unquote, self.path.partition("?")[0].strip("/").split("/"))]
        is_api = parts[0] == "api"
        _, model, *rest = parts[2:] if is_api else parts
        folder, (_, revision, *file) = self.server.root / model, rest or ("", "main")
        if model in REFUSALS:
            return *REFUSALS[model], b""
        if not folder.exists():
            return 401, "RepoNotFound", b""
        if revision not in (COMMIT, (folder / "revision").read_text()):
            return 404, "RevisionNotFound", b""
        if is_api:
            about = [] if rest[:1] == ["tree"] else {"id": f"owner/{model}", "sha": COMMIT}
            return 200, "", json.dumps(about).encode()
        path = folder.joinpath(*file)
        return (200, "", path.read_bytes()) if path.is_file() else (404, "EntryNotFound", b"")

    def do_HEAD(self):
        status, code, content = self.answer()
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def use_port(tmp_path, monkeypatch):
    def use(port):
        address = f"http://127.0.0.1:{port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)

    def connect(address, *given, real=socket.create_connection, **named):
        if address[0] != "127.0.0.1":
            pytest.fail(f"{address} is not our server")
        return real(address, *given, **named)

    monkeypatch.setattr(socket, "create_connection", connect)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # The hub's client waits, and tries again.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return use


@pytest.fixture
def hub(use_port, tmp_path):
    for name, config in {**CONFIGS, "empty": None}.items():
        (folder := tmp_path / "hub" / name).mkdir(parents=True)
        (folder / "revision").write_text("main")
        if config:
            (folder / "config.json").write_text(json.dumps(config))
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root = tmp_path / "hub"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_port(server.server_port)
        yield server.root
        server.shutdown()


def refusal(name, capsys):
    assert main(["export", name, "--format", "onnx", "--out", "model.onnx"]) == 2
    return capsys.readouterr().err.partition("harmonics: ")[2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("owner/mistyped", "does not offer a model named owner/mistyped. Check the spelling"),
        ("owner/unknown", "does not offer a model named owner/unknown"),
        ("owner/gated", "is gated. Accept its terms"),
        ("owner/gated-for-you", "is gated. Accept its terms"),
        ("owner/denied", "denied access to owner/denied (HTTP 403)"),
        ("owner/busy", "(HTTP 503). Try again later"),
        ("owner/text@v2", "owner/text has no revision v2"),
        ("owner/empty", "owner/empty has no config.json"),
        ("owner/no-weights", "owner/no-weights has no pytorch_model.bin"),
        ("owner/text", "is a BertModel, which takes no pixels"),
        ("owner/speech", "is a WhisperModel, which takes no pixels"),
        ("owner/chat", "is a LlavaModel, which takes input_ids beside an image"),
        ("owner/depth", "only with the head for its task"),
        ("owner/newer", "Upgrade transformers"),
        ("owner/newer-timm", "Upgrade timm"),
        ("owner/coded", "needs code from its own repository"),
        ("owner/quantised", "is quantised"),
        ("owner/bare", "has no preprocessor_config.json"),
        ("owner/foreign", "is for neither timm nor transformers"),
        ("resnet18.a1_in1", "Did you mean resnet18.a1_in1k"),
        ("resnet18.a1_in1k@main", "as in timm/resnet18.a1_in1k@main"),
        ("resnet200", "timm has no published weights for resnet200"),
        ("local-dir:absent", "absent is not a model's folder"),
        ("./runs/first", "runs/first is not a finished run"),
    ],
)
def test_the_cause_and_the_remedy_are_named(name, words, hub, capsys):
    message = refusal(name, capsys)
    assert words in message
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize("fixture", ["timm_folder", "vit_folder"])
def test_a_revision_is_downloaded_and_then_opens_offline(
    fixture, hub, pixels, request, monkeypatch
):
    folder = request.getfixturevalue(fixture)
    (shutil.copytree(folder, hub / "model") / "revision").write_text("refs/pr/1")
    expected = nh.load(folder).embed(pixels)
    np.testing.assert_array_equal(nh.load("owner/model@refs/pr/1").embed(pixels), expected)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(nh.load("hf-hub:owner/model@refs/pr/1").embed(pixels), expected)
    with pytest.raises(nh.HarmonicsError, match="HF_HUB_OFFLINE is set, and owner/text has not"):
        nh.load("owner/text")


def test_no_connection(use_port, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_port(deaf.getsockname()[1])
        assert refusal("owner/model", capsys).startswith("Cannot reach Hugging Face")
