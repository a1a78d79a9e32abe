"""Checking named settings against the signature of the dataclass or function that takes them."""

import argparse
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from jsonargparse import ArgumentParser, set_loader
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent

from neural_harmonics.errors import HarmonicsError, require, unknown

# What a config holds in place of a module or a function, since a run stores no code.
CUSTOM = "custom"
MOST_YAML_BYTES, _MOST_YAML_LEVELS = 100_000, 16

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TYPE_NAMES = {
    bool: "true or false",
    dict: "a mapping",
    float: "a number",
    int: "a whole number",
    str: "text",
    tuple: "a list of whole numbers, such as [512, 512]",
}


@dataclass(frozen=True)
class Range:
    """The finite values that a setting may take, as in `seed: Annotated[int, Range(0)]`."""

    low: float
    high: float = math.inf
    excludes_low: bool = False

    def __contains__(self, value: float) -> bool:
        clears_low = value > self.low if self.excludes_low else value >= self.low
        return clears_low and value <= self.high and value != math.inf

    def __str__(self) -> str:
        if self.high < math.inf:
            return f"from {self.low} to {self.high}"
        return f"above {self.low}" if self.excludes_low else f"{self.low} or more"


def require_ranges(settings: Any) -> None:
    """Check each field of a dataclass that has a `Range` and a value."""
    for each in fields(settings):
        for limits in getattr(each.type, "__metadata__", ()):
            if (value := getattr(settings, each.name)) is not None:
                require(value in limits, each.name, value, str(limits))


class _LimitedComposer(Composer):
    """Limits aliases, which can stand for gigabytes, and nesting, which overflows the stack."""

    aliases = 0

    def compose_node(self, parent: object, index: object) -> object:
        self.aliases += self.parser.check_event(AliasEvent)
        if max(self.depth, self.aliases) > _MOST_YAML_LEVELS:
            problem = f"it is over the limit of {_MOST_YAML_LEVELS} levels or aliases"
            raise MarkedYAMLError(problem=problem, problem_mark=self.parser.peek_event().start_mark)
        return super().compose_node(parent, index)


def read_yaml(source: str | bytes) -> Any:
    """Parse YAML 1.2. The older YAML 1.1 would read 010 as 8, and 1:30 as 90."""
    if len(source) > MOST_YAML_BYTES:
        raise MarkedYAMLError(problem=f"it is over the limit of {MOST_YAML_BYTES:,} bytes")
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer
    return yaml.load(source)


PARSER_MODE = "yaml-1.2"
set_loader(PARSER_MODE, read_yaml, exceptions=(YAMLError,))


def keywords(owner: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `owner` that are settings, which are those with a default."""
    parameters = inspect.signature(owner, eval_str=True).parameters
    return {name: p for name, p in parameters.items() if p.default is not p.empty}


def validate(
    owner: Callable[..., Any] | Mapping[str, inspect.Parameter], given: Mapping[str, Any], kind: str
) -> dict[str, Any]:
    """Convert `given` to the types that the keywords of `owner` declare. Others are errors."""
    parameters = owner if isinstance(owner, Mapping) else keywords(owner)
    values = {}
    for name, value in given.items():
        if name not in parameters:
            raise unknown(kind, name, parameters)
        hint = parameters[name].annotation
        hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
        values[name] = convert(name, value, Any if hint is inspect.Parameter.empty else hint)
    return values


def validate_arguments(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Convert the numbers and choices that a public function is given, which flags give as text."""
    signature = inspect.signature(function)
    hints = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if _kinds(parameter.annotation) <= {int, float, Literal, NoneType}
    }

    @wraps(function)
    def validated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = signature.bind(*args, **kwargs)
        for name, value in call.arguments.items():
            if name in hints:
                call.arguments[name] = convert(name, value, hints[name])
        return function(*call.args, **call.kwargs)

    return validated


def convert(name: str, value: Any, hint: Any) -> Any:
    try:
        return _convert(value, hint)
    except (argparse.ArgumentError, TypeError, YAMLError):
        raise HarmonicsError(f"{name} must be {_describe(hint)}, not {value!r}.") from None


def _convert(value: Any, hint: Any) -> Any:
    if hint is Any:
        return value
    kinds = _kinds(hint)
    takes_text = bool(kinds & {str, Literal})
    if getattr(value, "shape", None) == ():  # A NumPy scalar, known without importing NumPy.
        value = value.item()
    if isinstance(value, str) and not takes_text:
        value = read_yaml(value)
    # jsonargparse would let None through, and would read leftover text as YAML 1.1.
    if (value is None and NoneType not in kinds) or (isinstance(value, str) and not takes_text):
        raise TypeError(value)
    choices = [each for part in _alternatives(hint) for each in get_args(part)]
    if isinstance(value, str) and (kinds <= {str, NoneType} or value in choices):
        return value
    # A parser takes milliseconds, and a run checks hundreds of values that are already right.
    if type(value) in kinds & {bool, int, float, NoneType}:
        return value
    parser = ArgumentParser(exit_on_error=False, parser_mode=PARSER_MODE)
    parser.add_argument("--value", type=hint)
    return parser.parse_object({"value": value}).as_dict()["value"]


def _kinds(hint: Any) -> set[Any]:
    return {get_origin(part) or part for part in _alternatives(hint)}


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _describe(hint: Any) -> str:
    """Name a type as a user would."""
    names = [
        f"one of {', '.join(map(str, get_args(part)))}"
        if get_origin(part) is Literal
        else _TYPE_NAMES.get(get_origin(part) or part, str(part))
        for part in _alternatives(hint)
        if part is not NoneType
    ]
    return " or ".join(names)
