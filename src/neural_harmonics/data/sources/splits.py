"""The words that name a split, however they are joined to others."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

TRAIN_NAMES = ("train", "training", "trainval")
# In order of preference.
HELD_OUT_NAMES = (
    *("test", "testing", "val", "valid", "validation", "validate"),
    *("dev", "devel", "development", "eval", "evaluation", "holdout"),
)
SPLIT_NAMES = TRAIN_NAMES + HELD_OUT_NAMES
UNSPLIT = ""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NOUN = "(?:set|data|dataset|images?|imgs?|split)?"
_SPLIT = re.compile(f"{_NOUN}({'|'.join(SPLIT_NAMES)}){_NOUN}")


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words. Both seg_train2 and SegTrain give seg and train."""
    return [word.lower() for word in _WORD.findall(name)]


def split_word(name: str) -> str | None:
    """Return the split that a name mentions. "contest" and "train_test" both give None."""
    found = [match[1] for word in words_of(name) if (match := _SPLIT.fullmatch(word))]
    if {*found} & {*TRAIN_NAMES} and {*found} & {"test", "testing"}:
        return None
    return min(found, key=SPLIT_NAMES.index, default=None)


def splits_named(names: Sequence[str]) -> list[str | None]:
    """Return the split of each of several files, by the words in which their names differ.

    The words that all share describe the set, so train_val beside train_train is for validation.
    """
    if len(names) < 2:
        return [None] * len(names)
    lists = [*map(words_of, names)]
    for _ in ("start", "end"):
        shared = len([*takewhile(lambda words: len({*words}) == 1, zip(*lists, strict=False))])
        lists = [words[shared:][::-1] for words in lists]
    own = [split_word(" ".join(words)) for words in lists]
    return own if all(own) else [*map(split_word, names)]


def name_splits(names: Collection[str]) -> dict[str, str]:
    """Map each name to its split. trainA and trainB share one, but train and train_extra do not."""
    exact = {name.lower() for name in names}
    words = {name: split_word(name) for name in names}
    return {name: word if word and word not in exact else name for name, word in words.items()}


def are_splits(names: Collection[str]) -> bool:
    """Whether folders that stand side by side are splits. bullet_train and test_tube seldom are."""
    words = {name: word for name in names if (word := split_word(name))}
    rests = [
        {_rest(name) for name, word in words.items() if word in side}
        for side in (TRAIN_NAMES, HELD_OUT_NAMES)
    ]
    if all(rests):
        return bool(rests[0] & rests[1]) or 2 * len(words) > len(names)
    # Without a test folder beside it, "train" is more likely a class, like "bus" or "tram".
    return len(words) == len(names) and len({*words.values()}) > 1


def _rest(name: str) -> tuple[str, ...]:
    return tuple(word for word in words_of(name) if not _SPLIT.fullmatch(word))
