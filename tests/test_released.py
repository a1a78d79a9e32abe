"""The functions, parameters and flags of the release in released.json. That file only grows."""

import inspect
import json
from operator import attrgetter
from pathlib import Path

import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main
from neural_harmonics.options import keywords

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.mark.parametrize(("name", "signature"), RELEASED["python"].items())
def test_a_name_takes_its_released_arguments(name, signature):
    found = attrgetter(name)(nh)
    if signature is None:
        return
    released = inspect.signature(eval(f"lambda {signature[1:-1]}: 0", {"inf": float("inf")}))
    now = {
        name: parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(found).parameters.items()
    }
    # A keyword may have moved into a class of options, where its default is "as the run has it".
    classes = [
        options
        for parameter in inspect.signature(found).parameters.values()
        if parameter.kind is parameter.VAR_KEYWORD
        for options in getattr(parameter.annotation, "__metadata__", ())
    ]
    moved = {key: p.default for options in classes for key, p in keywords(options).items()}
    for was in released.parameters.values():
        if was.kind is was.KEYWORD_ONLY and was.name not in now:
            assert was.default in (None, moved[was.name])
            continue
        # A parameter that was required may gain a default.
        default = was.empty if was.default is was.empty else now[was.name].default
        assert now[was.name].replace(default=default) == was
    positional = [p.name for p in released.parameters.values() if p.kind < p.KEYWORD_ONLY]
    assert list(now)[: len(positional)] == positional
    added = [p for p in now.values() if p.name not in released.parameters]
    assert all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in added)


class Called(Exception):
    pass


@pytest.mark.parametrize("is_full", [False, True], ids=["fewest flags", "every flag"])
@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_commands_released_flags_reach_its_function(command, is_full, monkeypatch):
    def function(**arguments):
        raise Called(arguments)

    kinds = {kind: names.split() for kind, names in RELEASED["commands"][command].items()}
    words, expected = [command], {}
    for name in kinds["positional"]:
        values = ["one", "two"] if name.endswith("...") else name
        words += values if name.endswith("...") else [values]
        expected[name.rstrip(".")] = values
    for flag in kinds["required"] + is_full * kinds["values"]:
        words += [flag, "{a: 1}" if flag == "--loss" else "007"]
        expected[flag[2:].replace("-", "_")] = {"a": 1} if flag == "--loss" else "007"
    for flag in is_full * kinds["switches"]:
        words.append(flag)
        expected |= {} if flag == "--json" else {flag[2:]: True}
    if "augment" in expected:
        words[words.index("--augment") + 1] = expected["augment"] = "overhead"

    monkeypatch.setattr(nh, command, function)
    with pytest.raises(Called) as call:
        main(words)
    assert expected.items() <= call.value.args[0].items()


def test_an_encoder_has_its_released_attributes(trained):
    encoder = nh.load(trained)
    assert encoder.run == trained
    assert {"backbone", "projector"} <= dict(encoder.named_children()).keys()
