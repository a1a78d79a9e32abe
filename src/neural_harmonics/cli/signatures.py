"""Reading a public function's parameters and docstring, which define its command.

griffe reads them from the source, since importing the function may take seconds to load torch.

- Of a docstring, the first line and the `Args` are used. From the words "From Python" on, a
  parameter's description is left to the reference.
- `**options: Annotated[Any, SomeOptions]` stands for the fields of those dataclasses.
"""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import griffe

_SOURCE_ROOT = Path(__file__).parents[2]


class Parameter(NamedTuple):
    """A function's parameter. `annotation` is source text, and `default` a literal or None."""

    name: str
    annotation: str
    is_required: bool
    default: Any
    description: str


class Signature(NamedTuple):
    summary: str
    details: str
    parameters: list[Parameter]


def read_summary(command: str) -> str:
    return _find(_public_names()[command]).docstring.value.partition("\n")[0]


def read_signature(command: str) -> Signature:
    function = _find(_public_names()[command])
    descriptions, parameters = _descriptions(function), dict[str, Parameter]()
    for each in function.parameters:
        if each.kind is griffe.ParameterKind.var_keyword:
            _, *classes = each.annotation.slice.elements
            # Where the function also names one of their fields, the field's definition wins.
            parameters |= {f.name: f for name in classes for f in _fields(name.canonical_path)}
        else:
            parameters[each.name] = _parameter(
                each.name, each.annotation, each.default, descriptions
            )
    opening = function.docstring.parse("google", warnings=False)[0].value
    summary, _, details = opening.partition("\n\n")
    return Signature(summary, details, list(parameters.values()))


@cache
def _public_names() -> dict[str, str]:
    """Return the full path of each public name, as the package's stub imports it."""
    return _visit("neural_harmonics", _SOURCE_ROOT / "neural_harmonics" / "__init__.pyi").imports


def _fields(path: str) -> Iterator[Parameter]:
    dataclass = _find(path)
    descriptions = _descriptions(dataclass)
    for name, field in dataclass.members.items():
        if field.is_attribute and "property" not in field.labels:
            yield _parameter(name, field.annotation, field.value, descriptions)
    for base in dataclass.bases:
        yield from _fields(base.canonical_path)


def _parameter(name: str, annotation: Any, default: Any, descriptions: dict[str, str]) -> Parameter:
    # griffe keeps a literal as its text, and anything else as an expression.
    value = ast.literal_eval(default) if isinstance(default, str) else None
    description = descriptions[name].partition(" From Python")[0]
    return Parameter(name, str(annotation), default is None, value, description)


def _descriptions(documented: Any) -> dict[str, str]:
    sections = documented.docstring.parse("google", warnings=False)
    found = (s.value for s in sections if s.kind is griffe.DocstringSectionKind.parameters)
    return {each.name: " ".join(each.description.split()) for each in next(found)}


def _find(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return _visit(module, _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py"))[name]


def _visit(module: str, file: Path) -> griffe.Module:
    source, no_plugins = file.read_text(encoding="utf-8"), griffe.Extensions()
    return griffe.visit(module, file, source, extensions=no_plugins, docstring_parser="google")
