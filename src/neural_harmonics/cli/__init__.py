"""The `harmonics` command. Each subcommand calls the public function of the same name.

Most imports here are made late, so that `--help` answers at once.
"""

import gc
import io
import json
import logging
import sys
import time
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

import neural_harmonics
from neural_harmonics.cli.signatures import read_summary
from neural_harmonics.clock import counting_from
from neural_harmonics.errors import HarmonicsError, printable, unknown

_USER_ERROR, _INTERRUPTED = 2, 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


class Command(NamedTuple):
    """What a command has besides its function.

    Attributes:
        printer: The function that prints its result, as package.module:name.
        json: None if it has no --json. Otherwise, the defaults that --json changes.
        required: Parameters that are optional only in Python.
        optional: A first positional parameter that may be left out. The next then takes its word.
        has_budget: Its --minutes count from the start of the command.
        result: The attribute of its function's result that is printed, if it is not all of it.
    """

    printer: str | None = None
    json: Mapping[str, Any] | None = None
    required: tuple[str, ...] = ()
    optional: str | None = None
    has_budget: bool = False
    result: str | None = None


_OUT = ("out",)
TASKS = {
    "From images to a classifier": {
        "demo": Command("display.scores:print_demo"),
        "label": Command(required=("run", "data"), optional="run"),
        "suggest": Command(required=_OUT),
        "fit": Command("display.scores:print_evaluation", {}, _OUT, result="evaluation_"),
        "predict": Command(required=_OUT),
        "distil": Command(
            "display.scores:print_evaluation", {}, _OUT, has_budget=True, result="evaluation_"
        ),
        "export": Command(),
    },
    "Looking at your images": {
        "inspect": Command("display.summary:print_summary", json={"draw": False}),
        "audit": Command("display.audit:print_audit", json={}, required=_OUT),
        "search": Command("display.matches:print_matches", json={}),
        "embed": Command(required=_OUT),
    },
    "Making and judging an encoder": {
        "adapt": Command(required=_OUT),
        "train": Command(required=_OUT, has_budget=True),
        "probe": Command("display.scores:print_scores", json={}),
        "rank": Command("display.results:print_ranking", json={}),
        "report": Command("display.results:print_verdicts", json={}),
    },
    "For any table of numbers": {
        "diagnose": Command("display.results:print_diagnoses", json={}),
        "eigenmap": Command(required=_OUT),
        "complete": Command("display.results:print_completion", json={}, required=_OUT),
    },
    "The paper": {
        "plan": Command("paper.plan:print_plan", json={}),
        "reproduce": Command("paper.figures:print_result", json={}),
    },
}
COMMANDS = {name: command for task in TASKS.values() for name, command in task.items()}


def program() -> int:
    """Run `main` in a process that does nothing else, so that its collector can be tuned."""
    # Importing torch makes millions of lasting objects. Searching them for cycles takes seconds.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        return main()
    finally:
        gc.freeze()  # Or they would be searched again at exit.


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        if name in ("-h", "--help"):
            print(overview())
        elif name == "--version":
            print(f"neural-harmonics {neural_harmonics.__version__}")
        else:
            _run(name, arguments)
    except (HarmonicsError, OSError) as error:
        print(printable(f"harmonics: {error}"), file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def overview() -> str:
    sections = [
        "\n".join([f"{task}:", *(f"  {name:11}{read_summary(name)}" for name in names)])
        for task, names in TASKS.items()
    ]
    first = "Image classifiers from a few labels, and encoders from none."
    last = (
        "`harmonics COMMAND --help` lists its options, and `harmonics --version` names the release."
    )
    return "\n\n".join(["usage: harmonics COMMAND [options]", first, *sections, last])


def parser_for(name: str) -> Any:
    from neural_harmonics.cli.parser import Parser

    if name.startswith("-"):
        raise HarmonicsError(f"The command comes first, as in: harmonics COMMAND {name}")
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = COMMANDS[name]
    return Parser(name, command.required, command.json is not None, command.optional)


def _run(name: str, arguments: Sequence[str]) -> None:
    started = time.monotonic()
    options = parser_for(name).parse_args(list(arguments), defaults=False).as_dict()
    if len(tables := options.get("labels", ())) == 1:
        options["labels"] = tables[0]
    as_json, is_quiet, is_verbose = (
        options.pop(key, False) for key in ("json", "quiet", "verbose")
    )
    if is_quiet and is_verbose:
        raise HarmonicsError("Give --quiet or --verbose, not both.")
    from neural_harmonics.logs import log_level, logger

    command = COMMANDS[name]
    if as_json:
        options = {**(command.json or {}), **options}
    level = logging.WARNING if is_quiet else logging.DEBUG if is_verbose else logging.INFO
    with log_level(level), counting_from(started if command.has_budget else None):
        try:
            result = getattr(neural_harmonics, name)(**options)
        except (HarmonicsError, OSError):
            logger.debug("The error below was raised here.", exc_info=True)
            raise
    if command.result:
        result = getattr(result, command.result).to_json()
    if as_json:
        print(json.dumps(result, indent=2))
    elif command.printer:
        resolve_name(f"neural_harmonics.{command.printer}")(_escaped(result))


def _escaped(value: Any) -> Any:
    """Copy a result, with every text in it made safe to print."""
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_escaped, value)]
    return printable(value) if isinstance(value, str) else value
