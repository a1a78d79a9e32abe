"""One walk through a tree of folders, so that an archive gives what its folder gives."""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from neural_harmonics.errors import abbreviate
from neural_harmonics.files import escaped_name
from neural_harmonics.logs import logger

File = TypeVar("File")

_MARKS_OF_A_RUN = {"config.yaml", "untrained.safetensors"}


@dataclass(frozen=True)
class Odd:
    """An entry that is neither a file nor a folder."""

    reason: str


@dataclass(frozen=True)
class Subfolder(Generic[File]):
    """A folder, whose `identity` is the same by whichever link it is reached."""

    identity: Hashable
    entries: Callable[[], Mapping[str, "File | Subfolder[File] | Odd"]]
    is_link: bool = False


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(
    top: Subfolder[File], root: object, skipped: Collection[Hashable] = ()
) -> tuple[dict[str, File], list[str]]:
    """Return the files by their paths from `top`, and the paths of those that are hidden.

    Runs and hidden folders are passed over, since they are not data, and no folder is read twice.
    """
    found, hidden, odd, visited = {}, [], [], set(skipped)
    pending = deque([(top, "")])
    while pending:
        folder, prefix = pending.popleft()
        if folder.identity in visited:
            continue
        visited.add(folder.identity)
        try:
            entries = folder.entries()
        except OSError as error:
            if not prefix:
                raise
            odd.append(f"{prefix} ({error.strerror})")
            continue
        if prefix and entries.keys() >= _MARKS_OF_A_RUN:
            continue
        for name in sorted(entries):
            entry = entries[name]
            if is_clutter(name):
                # macOS keeps a file's attributes under its name, after a dot and an underscore.
                if not (isinstance(entry, Subfolder | Odd) or name.startswith("._")):
                    hidden.append(prefix + name)
            elif isinstance(entry, Subfolder):
                # Links wait until last, so a folder reached both ways keeps its real name.
                enqueue = pending.append if entry.is_link else pending.appendleft
                enqueue((entry, f"{prefix}{name}/"))
            elif isinstance(entry, Odd):
                odd.append(f"{prefix}{name} ({entry.reason})")
            else:
                found[prefix + name] = entry
    if odd:
        logger.warning(f"Passed over in {root}: {escaped_name(abbreviate(odd))}.")
    return found, hidden
