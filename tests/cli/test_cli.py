import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import MISSING, fields

import numpy as np
import pytest
from ruamel.yaml import YAML

import neural_harmonics as nh
from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.cli import COMMANDS, main, parser_for
from neural_harmonics.cli.signatures import read_signature
from neural_harmonics.commands import demo
from neural_harmonics.methods import find_method
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.training.config.merging import gather_options


def test_help_loads_no_torch():
    code = (
        "import sys; from neural_harmonics.cli import main\n"
        "main(['--help'])\n"
        "try: main(['train', '--help'])\n"
        "finally: assert not {'torch', 'sklearn', 'scipy'} & set(sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert all(word in result.stdout for word in ["demo", "probe", "--batch-size"])


def test_train_embed_and_probe(colours, tmp_path, capsys, monkeypatch, quick_scores):
    monkeypatch.chdir(tmp_path)
    flags = '--steps 2 --batch-size 8 --image-size 020 --loss "{gamma: 1e-1}" --projector "[8, 4]"'
    assert main(["train", str(colours), "--out", "007", *shlex.split(flags)]) == 0
    printed = capsys.readouterr()
    assert not printed.out
    assert all(
        text in printed.err for text in ["36 images, 20 px", "2 steps", "views/s", "rayleigh"]
    )
    config = YAML().load(tmp_path / "007" / "config.yaml")
    assert (config["batch_size"], config["loss"]["gamma"], config["projector"]) == (8, 0.1, [8, 4])

    assert main(["embed", "007", str(colours), "--out", "e.npy", "--layer", "projector"]) == 0
    assert np.load("e.npy").shape == (48, 4)
    assert main(["probe", "007", str(colours), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == nh.probe("007", colours)


@pytest.mark.usefixtures("no_report", "quick_scores")
def test_a_shortened_demo_already_beats_pixels(capsys, monkeypatch, quick_scores):
    monkeypatch.setitem(demo._RECIPE, "steps", 80)  # CI runs the whole demo, from the wheel.
    assert main(["demo"]) == 0
    summary = capsys.readouterr().out.splitlines()[-1]
    encoder, pixels = map(float, re.findall(r"([\d.]+)%", summary))
    assert encoder >= pixels + 5 > 55


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "train"),
        ("--quiet train", "The command comes first"),
        ("train {data}", "required: --out"),
        ("predict", "required: RUN, DATA, --out"),
        ("plan --images 9 --classes 2 --quiet --verbose", "not both"),
        ("train nowhere --out new", "No such file or folder: nowhere"),
        ("train empty --out new", "No images in empty"),
        ("train {data} --out file/run", "Cannot write to file/run"),
        ("train {data} --out {run}", "--overwrite"),
        ("train {data} --out new --epoch 3", "Did you mean --epochs"),
        ("train {data} --out new --epochs many", "epochs must be a whole number, not 'many'"),
        ("train nowhere --out new --minutes 1:30", "minutes must be a number"),
        ("train {data} --out new --loss rqmin", "--loss takes a mapping"),
        ("train {data} --out new --projector 64", "a list of whole numbers"),
        ("probe {run} {data} --seed x", "seed must be a whole number"),
        ("train {data} --out new --epochs 1 --steps 1", "one budget"),
        ("train {data} --out new --config file", "Unknown config key 'colour'"),
        ("train {data} --out new --config nowhere", "Cannot read the config"),
        ("train {data} --out new --method moco", "barlow_twins, byol, dcl"),
        ("train {data} --out new --loss.gama 1", "penalty, gamma, t"),
        ("train {data} --out new --backbone resnet81", "Did you mean resnet"),
        ("train {data} --out new --backbone resnet18.a1_in1k", "pretrained"),
        ("train {data} --out new --device cuda:99", "no device cuda:99"),
        ("train {data} --out new --device gpu", "auto, cpu, cuda"),
        ("embed empty {data} --out new.npz", "not a finished run"),
        ("embed {run} {data} --out new.txt", ".npz, .npy"),
        ("embed {run} {data} --out new.npz --layer top", "backbone, projector"),
        ("probe {run} {data} --test nowhere", "No such file"),
    ],
)
def test_mistakes_get_a_short_message_and_leave_nothing(
    arguments, cause, colours, run, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").write_text("colour: red")
    assert main([word.format(data=colours / "train", run=run) for word in arguments.split()]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert len(printed.err.splitlines()) <= 2
    assert not printed.out
    assert {path.name for path in tmp_path.iterdir()} == {"empty", "file"}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_source_is_read_as_python_reads_it(command):
    expected = {}
    for name, parameter in inspect.signature(getattr(nh, command)).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            classes = parameter.annotation.__metadata__
            expected |= {f.name: f.default for options in classes for f in fields(options)}
        else:
            expected[name] = parameter.default
    for parameter in read_signature(command).parameters:
        default = expected.pop(parameter.name)
        assert parameter.is_required == (default is inspect.Parameter.empty)
        assert parameter.default == (
            None if default in (inspect.Parameter.empty, MISSING) else default
        )
        assert parameter.description.endswith(".")
    assert not expected
    assert "Python" not in parser_for(command).format_help()


def test_mappings_can_be_given_key_by_key():
    words = "train data --out run --loss.gamma 0.5 --loss.t 2 --augment.blur 0.1"
    options = parser_for("train").parse_args(words.split()[1:], defaults=False).as_dict()
    asked = gather_options(None, {name: options[name] for name in ("loss", "augment")})
    assert find_method("rqmin").create(asked["loss"], BackboneTraits()).settings["gamma"] == 0.5
    assert resolve_augmentation(asked["augment"]).blur == 0.1


def test_quiet_keeps_only_warnings_and_verbose_adds_times(run, colours, tmp_path, capsys):
    data = shutil.copytree(colours / "test", tmp_path / "data")
    (data / "empty.png").write_bytes(b"")
    said = {}
    for flags in ("--quiet", "", "--verbose"):
        words = ["embed", str(run), str(data), "--out", str(tmp_path / "e.npz"), "--overwrite"]
        assert main([*words, *flags.split()]) == 0
        printed = capsys.readouterr().err
        said[flags] = [word for word in ("Skipped", "Wrote", "took") if word in printed]
    assert said == {
        "--quiet": ["Skipped"],
        "": ["Skipped", "Wrote"],
        "--verbose": ["Skipped", "Wrote", "took"],
    }
