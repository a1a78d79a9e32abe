"""Runs' verdicts, for a terminal."""

from collections.abc import Iterable, Mapping


def print_verdicts(verdicts: Iterable[Mapping[str, str]]) -> None:
    for verdict in verdicts:
        print("{run}: {verdict}. {reason}\nNext: {next_step}".format_map(verdict))
