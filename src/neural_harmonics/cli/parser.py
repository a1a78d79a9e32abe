"""A command's argument parser, made from the signature of its function."""

import argparse
import re
from collections.abc import Collection
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter

from neural_harmonics.cli.signatures import Parameter, read_signature
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.options import PARSER_MODE

# A required parameter with one of these names is given without a flag.
_POSITIONAL = {"data", "encoders", "experiment", "files", "model", "run", "runs", "table"}
_LISTS, _REPEATED = {"encoders", "files", "runs"}, ("exclude", "labels", "recall")
# By the first type that an annotation names.
_METAVARS = {
    "Data": "DATA",
    "PathLike": "PATH",
    "Labels": "TABLE",
    "EncoderLike": "ENCODER",
    "int": "N",
    "float": "X",
    "bool": "BOOL",
}


class _Formatter(DefaultHelpFormatter):
    """Shows the help as it is written, without Python's types."""

    def _get_help_string(self, action: argparse.Action) -> str:
        return action.help or ""

    def _format_usage(self, *args: Any, **kwargs: Any) -> str:
        return argparse.HelpFormatter._format_usage(self, *args, **kwargs)


class Parser(ArgumentParser):
    """A command's parser. Values stay text, so flags, keywords and files are all checked alike.

    `required` names parameters that are optional only in Python. `optional` names the first of two
    positional ones, if a single word will do. The function then moves that word to the second.
    """

    def __init__(
        self,
        command: str,
        required: Collection[str] = (),
        has_json: bool = False,
        optional: str | None = None,
    ) -> None:
        signature = read_signature(command)
        parameters = [
            p._replace(is_required=True) if p.name in required else p for p in signature.parameters
        ]
        self._spellings = {p.name: _spelling(p) for p in parameters}
        needed = [
            f"[{_usage(p)}]" if p.name == optional else _usage(p)
            for p in parameters
            if p.is_required
        ]
        super().__init__(
            usage=" ".join(["harmonics", command, *needed, "[options]"]),
            description=f"{signature.summary} {signature.details}",
            formatter_class=_Formatter,
            parser_mode=PARSER_MODE,
            # An abbreviation would stop working when a later release adds a flag.
            allow_abbrev=False,
        )
        for parameter in parameters:
            self._add(parameter)
        if optional:  # With nargs="?", no flag could stand between the two words.
            first, second = self._get_positional_actions()
            second.required, self._spellings[first.dest] = False, self._spellings[second.dest]
        if has_json:
            self.add_argument("--json", action="store_true", help="Print the results as JSON.")
        self.add_argument("--quiet", action="store_true", help="Log only warnings and errors.")
        self.add_argument(
            "--verbose", action="store_true", help="Also log each stage's time, and tracebacks."
        )

    def _add(self, parameter: Parameter) -> None:
        name, annotation = parameter.name, parameter.annotation
        settings: dict[str, Any] = {"help": self._help(parameter)}
        if _is_positional(parameter):
            settings |= {"nargs": "+"} if name in _LISTS else {}
            self.add_argument(name, metavar=_spelling(parameter), **settings)
            return
        if parameter.default is False:
            settings["action"] = "store_true"
        else:
            settings |= {"metavar": _metavar(parameter), "required": parameter.is_required}
        if name in _REPEATED:
            settings["action"] = "append"
        # jsonargparse reads a mapping, and sets one key of it with --loss.gamma.
        if "dict[" in annotation:
            settings["type"] = (
                str | dict[str, Any] if annotation.startswith("str") else dict[str, Any]
            )
        self.add_argument(_spelling(parameter), **settings)

    def _help(self, parameter: Parameter) -> str:
        text = re.sub(r"`(\w+)`", lambda m: self._spellings.get(m[1], m[1]), parameter.description)
        if parameter.default is not None and not isinstance(parameter.default, bool):
            text += f" By default, {str(parameter.default).removesuffix('.0')}."
        return text

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(ex, HarmonicsError):
            raise ex
        if mapping := re.match(r'Parser key "(\w+)"', message):
            raise HarmonicsError(f'--{mapping[1]} takes a mapping, such as "{{name: 0.5}}".')
        if stray := re.search(r"nrecognized arguments: (--[\w-]+)", message):
            raise unknown("option", stray[1], self._option_string_actions)
        cause, colon, names = message.splitlines()[0].rstrip(".").partition(":")
        if cause == "the following arguments are required":
            names = re.sub(r"(?<= )\w+", lambda m: self._spellings.get(m[0], m[0]), names)
        raise HarmonicsError(f"{cause}{colon}{names}.\nUsage: {self.usage}")


def _is_positional(parameter: Parameter) -> bool:
    return parameter.is_required and parameter.name in _POSITIONAL


def _spelling(parameter: Parameter) -> str:
    if not _is_positional(parameter):
        return "--" + parameter.name.replace("_", "-")
    if parameter.annotation.startswith("EncoderLike"):
        return "ENCODER"
    return parameter.name.removesuffix("s").upper()


def _metavar(parameter: Parameter) -> str:
    first_type = parameter.annotation.removeprefix("Annotated[").replace(",", " ").split()[0]
    return _METAVARS.get(first_type, parameter.name.upper())


def _usage(parameter: Parameter) -> str:
    if _is_positional(parameter):
        return _spelling(parameter) + "..." * (parameter.name in _LISTS)
    return f"{_spelling(parameter)} {_metavar(parameter)}"
