"""What a tree of folders means: which are splits, which are classes, and which only wrap others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from neural_harmonics.data.labels.marks import is_always_a_mark
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.splits import (
    SPLIT_NAMES,
    TRAIN_NAMES,
    UNSPLIT,
    are_splits,
    name_splits,
    split_word,
    words_of,
)
from neural_harmonics.errors import HarmonicsError, abbreviate

# The names of the folders from DATA down to this one.
Folder = tuple[str, ...]

LOOSE = "."

# A folder that has such a name, and no unlike neighbour, only says that it holds images.
_HOLDERS = {
    *("image", "images", "img", "imgs", "jpg", "jpeg", "png", "tif", "photos", "pictures"),
    *("data", "input", "pred", "unknown", "part", "batch", "shard"),
}


class Layout:
    """The split and the class of each folder. `folders` holds the folder of every image.

    Attributes:
        doubts: Sentences on other readings that the folders allow.
    """

    def __init__(self, folders: Iterable[Folder], options: DataOptions) -> None:
        self._direct, self._within = Counter(folders), Counter[Folder]()
        self._children: dict[Folder, set[str]] = defaultdict(set)
        for folder, images in self._direct.items():
            for depth in range(len(folder) + 1):
                self._within[folder[:depth]] += images
                self._children[folder[:depth]].update(folder[depth : depth + 1])
        self._class_depth, self._verdicts = options.class_depth, dict[Folder, bool]()
        names = {name for names in self._children.values() for name in names}
        self._marks = {name for name in names if is_always_a_mark(name, options.no_label)}
        self._splits = self._find_splits(options.splits)
        self._bases = self._find_bases()
        self._classes = {folder: self._find_class(folder) for folder in self._direct}
        self.doubts = [] if self._class_depth is not None else [*self._doubts(options.splits)]

    def split_of(self, folder: Folder) -> str:
        if not self._splits:
            return UNSPLIT
        return self._splits.get(self._root_of(folder)) or (folder[0] if folder else LOOSE)

    def class_of(self, folder: Folder) -> str | None:
        """Return the name that labels a folder's images, which may be a mark for no label."""
        return self._classes[folder]

    def folder_of(self, split: str) -> Folder | None:
        """Return the split's folder, if it has just one."""
        roots = [root for root, name in self._splits.items() if name == split]
        return roots[0] if len(roots) == 1 else None

    @property
    def classes(self) -> list[str]:
        return sorted(filter(None, set(self._classes.values()) - self._marks))

    def _find_splits(self, is_split: bool | None) -> dict[Folder, str]:
        if is_split is False:
            return {}
        top: Folder = ()
        while len(names := self._children[top]) == 1:
            if min(names).lower() in TRAIN_NAMES and not are_splits(self._children[*top, *names]):
                return {(*top, *names): min(names)}
            top = (*top, *names)
        if are_splits(names) or (is_split and any(map(split_word, names))):
            return {(*top, name): split for name, split in name_splits(names).items()}
        # Each product or class may have splits of its own.
        found: dict[Folder, str] = {}
        for folder in sorted(self._children, key=len):
            is_inside = any(folder[:depth] in found for depth in range(len(folder) + 1))
            if not is_inside and are_splits(names := self._children[folder]):
                found |= {
                    (*folder, name): split.lower() for name, split in name_splits(names).items()
                }
        if is_split and not found:
            raise HarmonicsError("No folder has a name like train or test. Leave out --splits.")
        hold_most = 2 * sum(self._within[folder] for folder in found) > self._within[()]
        return found if is_split or hold_most else {}

    def _root_of(self, folder: Folder) -> Folder:
        return next((folder[:n] for n in range(len(folder) + 1) if folder[:n] in self._splits), ())

    def _find_bases(self) -> dict[Folder, Folder]:
        """For DATA and each split, find the folder that holds its classes, past any wrappers."""
        # A split may have one class alone, as where only good parts are trained on.
        known = {n for root in self._splits if len(names := self._named(root)) > 1 for n in names}
        bases = {}
        for root in [(), *self._splits]:
            base = root
            while len(names := self._named(base)) == 1 and not names & known:
                lone = (*base, *names)
                if 2 * self._direct[lone] >= self._within[lone] or lone in self._splits:
                    break
                base = lone
            bases[root] = base
        return bases

    def _first_fork(self, folder: Folder) -> Folder:
        while len(names := self._named(folder)) == 1:
            folder = (*folder, *names)
        return folder

    def _named(self, folder: Folder) -> set[str]:
        return self._children[folder] - self._marks

    def _find_class(self, folder: Folder) -> str | None:
        if (depth := self._class_depth) is not None:
            return folder[depth - 1] if 0 < depth <= len(folder) else None
        root = self._root_of(folder)
        if self._splits and not root:
            return folder[1] if len(folder) > 1 else None
        name = self._below(self._bases[root], folder)
        if name is None and not self._has_classes(self._bases[root]):
            # The class may be above the split, as in cat/train.
            return self._below(self._bases[()], root[:-1])
        return name

    def _below(self, base: Folder, folder: Folder) -> str | None:
        if len(folder) <= len(base) or folder[: len(base)] != base or not self._has_classes(base):
            return None
        return folder[len(base)]

    def _has_classes(self, base: Folder) -> bool:
        if base not in self._verdicts:
            kinds = {re.sub(r"\d+", "", name) for name in self._named(base)}
            only_holds = len(kinds) == 1 and bool(
                split_word(min(kinds)) or _HOLDERS.intersection(words_of(min(kinds)))
            )
            self._verdicts[base] = bool(kinds) and not only_holds
        return self._verdicts[base]

    def _doubts(self, is_split: bool | None) -> Iterable[str]:
        odd = [name for name in self.classes if name.lower() in SPLIT_NAMES]
        if odd and is_split is None and not self._splits:
            yield (
                f"The folder {odd[0]} is taken as a class. If it is a split, pass --splits true, "
                "and if not, --splits false."
            )
        training = (root for root, split in self._splits.items() if split.lower() in TRAIN_NAMES)
        base = self._bases[min(training, default=min(self._splits, default=()))]
        others = [self._bases[root] for root in self._splits if self._bases[root] != base]
        tested = {
            name for other in filter(self._has_classes, others) for name in self._named(other)
        }
        if tested and self._has_classes(base) and not tested & self._named(base):
            yield (
                "The splits share no class, so these folders may be patients or places. If so, "
                "pass --class-depth 0, and --labels or --label-pattern."
            )
            return
        forks = [self._first_fork((*base, name)) for name in self._named(base)]
        inner = {frozenset(self._named(fork)) for fork in forks}
        names = inner.pop() if len(self._named(base)) > 1 and len(inner) == 1 else frozenset()
        if len(names) > 1 and not are_splits(names):
            yield (
                f"Each class has the same folders in it ({abbreviate(sorted(names), 4)}). If "
                f"those are the classes, pass --class-depth {len(forks[0]) + 1}."
            )
