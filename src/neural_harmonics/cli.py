"""The `harmonics` command. Each subcommand calls the public function of the same name."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter

import neural_harmonics
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.options import PARSER_MODE, keywords
from neural_harmonics.training.config import TrainOptions

_USER_ERROR, _INTERRUPTED = 2, 130
_TEXT_OPTIONS = keywords(TrainOptions).keys() - {"augment", "loss"}
_DATA_HELP = (
    "A folder of images, a .npy, .npz or Parquet file, or cifar10, cifar100 or fashion-mnist."
)


class _Formatter(DefaultHelpFormatter):
    """Help as it is written, without Python's types."""

    def _get_help_string(self, action: argparse.Action) -> str:
        return action.help or ""

    def _format_usage(self, *args: Any, **kwargs: Any) -> str:
        return argparse.HelpFormatter._format_usage(self, *args, **kwargs)


class _Parser(ArgumentParser):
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
        if names[0].removeprefix("--") in _TEXT_OPTIONS:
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
            message = re.sub(r"\b(data|run)\b", lambda name: name[0].upper(), message)
            message = re.sub(r"\bout\b", "--out", message)
        raise HarmonicsError(f"{message.splitlines()[0].rstrip('.')}.\nUsage: {self.usage}")


def _demo_parser() -> _Parser:
    parser = _Parser("Train and probe on handwritten digits, offline.", "harmonics demo [options]")
    parser.add_argument("--out", metavar="RUN", help="A folder to keep the run in.")
    _add_overwrite(parser, "a run that RUN already holds")
    return parser


def _train_parser() -> _Parser:
    parser = _Parser(
        "Train an encoder on unlabelled images.",
        "harmonics train DATA --out RUN [options]",
        epilog="Options left unset are chosen for the data and the hardware, and printed.",
    )
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--out", metavar="RUN", required=True, help="The run's folder.")
    parser.add_argument("--config", metavar="FILE", help="A YAML file of options. Flags win.")
    _add_overwrite(parser, "a run that RUN already holds")
    parser.add_class_arguments(TrainOptions, as_group=False)
    return parser


def _embed_parser() -> _Parser:
    parser = _Parser(
        "Write an embedding of each image.", "harmonics embed RUN DATA --out FILE [options]"
    )
    _add_run_and_data(parser)
    parser.add_argument(
        "--out", metavar="FILE", required=True, help=".npz, .npy, .parquet or .csv."
    )
    parser.add_argument("--layer", help="backbone (the default) or projector.")
    _add_overwrite(parser, "FILE if it exists")
    return parser


def _probe_parser() -> _Parser:
    parser = _Parser(
        "Measure an encoder with labelled images.", "harmonics probe RUN DATA [options]"
    )
    _add_run_and_data(parser)
    parser.add_argument(
        "--test", metavar="DATA", help="By default, DATA's test split, or else a fifth of DATA."
    )
    parser.add_argument("--seed", help="Fixes which labels are drawn and held out.")
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")
    return parser


def _add_run_and_data(parser: _Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="A folder that train wrote.")
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N.")


def _add_overwrite(parser: _Parser, what: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"Replace {what}.")


_PARSERS = {
    "demo": _demo_parser,
    "train": _train_parser,
    "embed": _embed_parser,
    "probe": _probe_parser,
}


def _overview() -> str:
    commands = "".join(f"  {name:7}{build().description}\n" for name, build in _PARSERS.items())
    return (
        "usage: harmonics COMMAND [options]\n\n"
        f"Self-supervised image encoders, by Laplacian spectral embedding.\n\n"
        f"commands:\n{commands}\n"
        "`harmonics COMMAND --help` lists its options, and `harmonics --version` names the release."
    )


def _run(command: str, arguments: Sequence[str]) -> None:
    if command not in _PARSERS:
        raise unknown("command", command, _PARSERS)
    options = _PARSERS[command]().parse_args(list(arguments), defaults=False).as_dict()
    as_json = options.pop("json", False)
    result = getattr(neural_harmonics, command)(**options)
    if as_json:
        print(json.dumps(result, indent=2))
    elif command in ("probe", "demo"):
        from neural_harmonics.evaluation import table  # Imported late, to keep --help quick.

        table.print_scores(result)
        if command == "demo":
            table.print_one_label_summary(result)


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(_overview())
        elif command == "--version":
            print(f"neural-harmonics {neural_harmonics.__version__}")
        else:
            _run(command, arguments)
    except (HarmonicsError, OSError) as error:
        print(f"harmonics: {error}", file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
