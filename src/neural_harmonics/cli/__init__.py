"""The `harmonics` command. Each subcommand calls the public function of the same name."""

import json
import sys
from collections.abc import Sequence
from importlib import import_module

import neural_harmonics
from neural_harmonics.cli.arguments import PARSERS
from neural_harmonics.errors import HarmonicsError, unknown

_USER_ERROR, _INTERRUPTED = 2, 130
# What prints each command's result, in `display`. They are imported late, to keep --help quick.
_PRINTERS = {
    "complete": ("completion", "print_completion"),
    "demo": ("scores", "print_demo"),
    "diagnose": ("diagnoses", "print_diagnoses"),
    "inspect": ("census", "print_census"),
    "plan": ("planning", "print_plan"),
    "probe": ("scores", "print_scores"),
    "report": ("verdicts", "print_verdicts"),
    "reproduce": ("paper", "print_result"),
}


def _overview() -> str:
    commands = "".join(f"  {name:11}{build().description}\n" for name, build in PARSERS.items())
    return (
        "usage: harmonics COMMAND [options]\n\n"
        f"Self-supervised image encoders, by Laplacian spectral embedding.\n\n"
        f"commands:\n{commands}\n"
        "`harmonics COMMAND --help` lists its options, and `harmonics --version` names the release."
    )


def _run(command: str, arguments: Sequence[str]) -> None:
    if command not in PARSERS:
        raise unknown("command", command, PARSERS)
    options = PARSERS[command]().parse_args(list(arguments), defaults=False).as_dict()
    as_json = options.pop("json", False)
    result = getattr(neural_harmonics, command)(**options)
    if as_json:
        print(json.dumps(result, indent=2))
    elif command in _PRINTERS:
        module, printer = _PRINTERS[command]
        getattr(import_module(f"neural_harmonics.display.{module}"), printer)(result)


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
