"""Errors that a user can put right, and the wording that they share."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_CHOICES_LISTED = 11
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class HarmonicsError(ValueError):
    """A mistake in the input. The message names the cause and the remedy."""


class UnsuitableSizeError(HarmonicsError):
    """A network cannot take images of some size."""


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """With its control characters escaped, so that a file's name cannot drive the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


@contextmanager
def unless_damaged(file: object, otherwise: str = "") -> Iterator[None]:
    """For a library's call on a user's file. Parsers raise many types for a damaged one."""
    try:
        yield
    except HarmonicsError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise HarmonicsError(f"Cannot read {file}: {error.strerror}.") from error
    except MemoryError as error:
        raise HarmonicsError(f"{file} is damaged, or too large for the memory.") from error
    except Exception as error:
        remedy = "Copy it or save it again."
        cause = f"{file} is damaged, or {otherwise}." if otherwise else f"{file} is damaged."
        raise HarmonicsError(f"{cause} {remedy}") from error


def quoted(error: BaseException) -> str:
    """Return a line with the start of a library's own words."""
    return f"It said: {' '.join(str(error).split())[:200] or type(error).__name__}"
