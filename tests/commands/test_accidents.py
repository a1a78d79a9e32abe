"""Nothing of the user's is lost, and no accident passes for a result."""

import io
import os
import shutil
import sys

import numpy as np
import pandas
import pytest

import neural_harmonics as nh
from neural_harmonics import files
from neural_harmonics.cli import main
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.training.calibration import Calibrator

pytestmark = pytest.mark.usefixtures("quick_scores", "narrow_network")

BRIEF = {"steps": 1, "batch_size": 4, "image_size": 16}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_only_a_runs_own_events_are_removed(pixels, tmp_path, no_report):
    (theirs := tmp_path / "tensorboard" / "events.out.tfevents.1.host").parent.mkdir()
    theirs.write_text("theirs")
    nh.train(pixels, tmp_path, tensorboard=True, **BRIEF)
    assert len(list(theirs.parent.iterdir())) == 2
    nh.train(pixels, tmp_path, overwrite=True, **BRIEF)
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_that_is_no_run_keeps_its_files(pixels, tmp_path, overwrite):
    (tmp_path / "config.yaml").write_text("format: 1\nbackbone: theirs\n")
    (tmp_path / "report.html").write_text("theirs")
    before = contents(tmp_path)
    with pytest.raises(nh.HarmonicsError, match=r"is not a run.*config\.yaml, report\.html"):
        nh.train(pixels, tmp_path, overwrite=overwrite, **BRIEF)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "embed RUN x.npz --out x.npz",
        "embed RUN x.npz --out link.npz",
        "embed RUN arrays --out arrays/0.npy",
        "predict RUN labels.csv --out labels.csv",
        "probe RUN data --labels labels.csv --predictions labels.csv",
        "suggest RUN labels.csv --count 1 --out labels.csv",
        "inspect labels.csv --out data/train/red/00.png",
        "eigenmap labels.csv --out labels.csv",
        "complete labels.csv --out labels.csv",
        "train data --out data/train/red",
        "adapt RUN data --out data/train/red",
        "probe RUN data --out data/train",
    ],
)
def test_no_command_replaces_or_hides_its_input(
    command, run, colours, pixels, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    if command.startswith("predict"):
        nh.probe(run, colours)
    shutil.copytree(colours, "data")
    np.savez("x.npz", images=pixels)
    os.link("x.npz", "link.npz")
    (tmp_path / "arrays").mkdir()
    np.save("arrays/0.npy", pixels[0])
    (tmp_path / "labels.csv").write_text("path,label\ndata/train/red/00.png,red\n")
    before = contents(tmp_path)
    assert main([*command.replace("RUN", str(run)).split(), "--overwrite"]) == 2
    assert "choose another" in capsys.readouterr().err.lower()
    assert contents(tmp_path) == before


def test_a_plot_among_the_images_gets_a_notice(run, colours, tmp_path, capsys):
    data = shutil.copytree(colours / "train", tmp_path / "data")
    nh.embed(run, data, tmp_path / "f.npz")
    for out, is_among in [(tmp_path / "map.csv", False), (data / "map.csv", True)]:
        nh.eigenmap(tmp_path / "f.npz", out)
        assert ("among the images" in capsys.readouterr().err) == is_among


def test_an_encoder_that_was_never_levelled_says_so_until_it_is_resumed(
    colours, tmp_path, monkeypatch, capsys, no_report
):
    with monkeypatch.context() as patch:
        patch.setattr(Calibrator, "level", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            nh.train(colours, tmp_path / "run", **BRIEF)
    nh.load(tmp_path / "run")
    assert "stopped before its end" in capsys.readouterr().err
    nh.train(colours, tmp_path / "run", resume=True)
    whole, resumed = nh.train(colours, tmp_path / "whole", **BRIEF), nh.load(tmp_path / "run")
    assert "stopped before its end" not in capsys.readouterr().err
    np.testing.assert_array_equal(resumed.embed(colours), whole.embed(colours))


def test_the_old_encoders_scores_do_not_pass_for_the_new_ones(run, colours, no_report, capsys):
    old = nh.load(run)
    nh.probe(old, colours)
    assert RunHistory.read(run).probe
    scores = (run / "probe.json").read_bytes()
    nh.train(colours, run, overwrite=True, **BRIEF)
    with pytest.raises(nh.HarmonicsError, match="other weights"):
        nh.probe(old, colours)
    assert RunHistory.read(run).probe is None
    (run / "probe.json").write_bytes(scores)
    assert RunHistory.read(run).probe is None
    assert "another encoder's" in capsys.readouterr().err


def test_replacing_a_file_leaves_an_open_encoder_alone(run, pixels):
    encoder, path = nh.load(run), run / "encoder.safetensors"
    before = encoder.embed(pixels, layer="harmonics")
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    np.testing.assert_array_equal(encoder.embed(pixels, layer="harmonics"), before)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_are_escaped(run, colours, tmp_path, monkeypatch, no_report):
    for old, new in [("red", os.fsdecode(b"gr\xfcn")), ("blue", "α\x1b[2J")]:
        shutil.copytree(colours / "train" / old, tmp_path / "data" / new)
    data = tmp_path / "data"
    for suffix in ("csv", "parquet", "npz"):
        nh.embed(run, data, tmp_path / f"f.{suffix}")
    assert pandas.read_parquet(tmp_path / "f.parquet")["id"][0] == "gr\\xfcn/00.png"
    nh.probe(run, data)
    nh.predict(run, data, tmp_path / "p.csv")
    assert nh.inspect(data, labels=tmp_path / "p.csv", draw=False)["unlabelled"] == 0
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["inspect", str(data), "--draw", "false"]) == 0
    stream.flush()
    assert rb"gr\xfcn (12), \u03b1\x1b[2J (12)" in stream.buffer.getvalue()


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    with files.atomic_write(tmp_path / "a.csv") as killed:
        killed.touch()
    (theirs := tmp_path / ".theirs.partial").touch()
    killed.touch()
    for path in (killed, theirs):
        os.utime(path, (0, 0))
    with files.atomic_write(tmp_path / "a.csv") as scratch:
        scratch.touch()
    assert sorted(tmp_path.iterdir()) == [theirs, tmp_path / "a.csv"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("train x.npy --out run --projector [100000]", "16,384"),
        ("train x.npy --out run --image-size 1024", "8 times"),
        ("train x.npy --out run --config deep.yaml", "16 levels"),
        ("train x.npy --out run --config bomb.yaml", "16 levels or aliases"),
        ("eigenmap rows.npy --out m.csv --neighbours 100000", "20,000,000"),
    ],
)
def test_what_would_eat_the_machine_is_refused(
    command, limit, pixels, rng, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", pixels)
    np.save("rows.npy", rng.normal(size=(5000, 2)))
    (tmp_path / "deep.yaml").write_text("loss: " + "[" * 5000 + "]" * 5000)
    (tmp_path / "bomb.yaml").write_text(BOMB)
    assert main(command.split()) == 2
    assert limit in capsys.readouterr().err
