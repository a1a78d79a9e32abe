"""An argument parser whose help and errors are short."""

import argparse
import re
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter

from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.options import PARSER_MODE, keywords
from neural_harmonics.training.config import TrainOptions

_SWITCHES = {name for name, option in keywords(TrainOptions).items() if option.default is False}
_TEXT_OPTIONS = keywords(TrainOptions).keys() - {"augment", "loss"}


class _Formatter(DefaultHelpFormatter):
    """Help as it is written, without Python's types."""

    def _get_help_string(self, action: argparse.Action) -> str:
        return action.help or ""

    def _format_usage(self, *args: Any, **kwargs: Any) -> str:
        return argparse.HelpFormatter._format_usage(self, *args, **kwargs)


class Parser(ArgumentParser):
    """Spells flags with hyphens, and raises short errors."""

    def __init__(self, description: str, usage: str, **settings: Any) -> None:
        super().__init__(
            description=description,
            usage=usage,
            formatter_class=_Formatter,
            parser_mode=PARSER_MODE,
            # An abbreviation would stop working when a later release adds a flag.
            allow_abbrev=False,
            **settings,
        )

    def add_argument(self, *names: str, **settings: Any) -> Any:
        # Values stay text here, so that flags, keywords and files are all checked by one function.
        if names[0].removeprefix("--") in _SWITCHES:
            settings = {"help": settings["help"], "action": "store_true"}
        elif names[0].removeprefix("--") in _TEXT_OPTIONS:
            settings = {"help": settings["help"]}
        return super().add_argument(*(name.replace("_", "-") for name in names), **settings)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(ex, HarmonicsError):
            raise ex
        if mapping := re.match(r'Parser key "(\w+)"', message):
            raise HarmonicsError(f'--{mapping[1]} takes a mapping, such as "{{name: 0.5}}".')
        if stray := re.search(r"nrecognized arguments: (--[\w-]+)", message):
            raise unknown("option", stray[1], self._option_string_actions)
        if message.startswith("the following arguments are required"):
            message = re.sub(
                r"\b(data|run|table|files|runs|experiment)\b", lambda name: name[0].upper(), message
            )
            message = re.sub(r"\b(out|images|classes|format)\b", r"--\1", message)
        raise HarmonicsError(f"{message.splitlines()[0].rstrip('.')}.\nUsage: {self.usage}")
