"""Errors that a user can put right, and the wording that they share."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

_MOST_CHOICES_LISTED = 10


class HarmonicsError(ValueError):
    """A mistake in the input. The message names the cause and the remedy."""


def unknown(kind: str, name: object, choices: Collection[str]) -> HarmonicsError:
    """Build the error for a name that is not among `choices`."""
    if len(choices) <= _MOST_CHOICES_LISTED:
        hint = f"Choose from: {', '.join(choices)}."
    elif close := get_close_matches(str(name), choices):
        hint = f"Did you mean {' or '.join(close)}?"
    else:
        hint = f"The documentation lists every {kind}."
    return HarmonicsError(f"Unknown {kind} {name!r}. {hint}")


def missing_extra(purpose: str, extra: str, package: str) -> HarmonicsError:
    return HarmonicsError(f"{purpose} needs the {extra} extra. Run: pip install {package}")


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Refuse a setting unless `holds`."""
    if not holds:
        raise HarmonicsError(f"{name} must be {expected}, not {value!r}.")


def abbreviate(items: Sequence[object], most: int = 8) -> str:
    """The first few items, for a message."""
    return ", ".join(map(str, items[:most])) + ", …" * (len(items) > most)
