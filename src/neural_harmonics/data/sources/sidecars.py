"""Labels in a small file beside each image, as a WebDataset keeps them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from neural_harmonics.data.labels.columns import LABEL_NAMES
from neural_harmonics.data.labels.marks import Texts
from neural_harmonics.data.labels.values import as_texts, named_flags
from neural_harmonics.data.sources.listing import Listing, stem_of, suffix_of
from neural_harmonics.errors import HarmonicsError, abbreviate, unknown, unless_damaged
from neural_harmonics.tables.reading import decoded, plain_name

_CLASS, _JSON = ".cls", ".json"
_MOST_BYTES = {_CLASS: 200, _JSON: 10_000_000}
_FILES_SAMPLED = 64


class Sidecars:
    """The .cls or .json file of each image.

    It has the image's stem or whole name, or else its key, which ends at the name's first dot.

    Attributes:
        files: The file of each image that has one. It is empty if they hold no labels.
        origin: A sentence on where the labels come from, or on why the files give none.
    """

    def __init__(
        self,
        listing: Listing,
        images: Sequence[str],
        others: Sequence[str],
        column: str | None,
        may_be_json: bool,
    ) -> None:
        """`column` is the ending of the .cls files to read, or a field of the .json files."""
        self._listing, self._field, self._doubt, self.origin = listing, "", "", ""
        classes = [name for name in others if suffix_of(name) == _CLASS]
        chosen = [name for name in classes if not column or name.endswith(f".{column}")]
        self.files = self._pair(images, chosen)
        if self.files:
            self.origin = f"The classes come from the {_CLASS} files."
        elif column or may_be_json:
            self.files = self._pair(images, [name for name in others if suffix_of(name) == _JSON])
            self._choose_field(column)
        if column and classes and not self.files:
            raise unknown("ending", column, sorted({_key(name)[1] for name in classes}))

    def labels(self, images: Sequence[str]) -> Texts:
        if self._doubt:
            raise HarmonicsError(self._doubt)
        files = map(self.files.get, images)
        if not self._field:
            return [file and self._text(file).strip() for file in files]
        return as_texts(named_flags([file and self._label_in(file) for file in files]))

    def _pair(self, images: Sequence[str], files: Sequence[str]) -> dict[str, str]:
        if not files:
            return {}
        stems = {stem_of(file): file for file in files}
        own = {i: file for i in images if (file := stems.get(stem_of(i)) or stems.get(i))}
        # With a.1.jpg, a.1.cls and a.2.jpg, the file is one image's, and not its whole key's.
        by_key = defaultdict(list)
        for file in sorted({*files} - {*own.values()}):
            by_key[_key(file)[0]].append(file)
        for image in images if by_key else ():
            found = [*filter(None, [own.get(image)]), *by_key.get(_key(image)[0], ())]
            if len(found) == 1:
                own[image] = found[0]
            elif found and image not in own and suffix_of(found[0]) == _CLASS:
                own[image] = found[0]
                self._doubt = (
                    f"{self._listing.path(image)} has several files of labels: "
                    f"{abbreviate(found)}. Name one, as with --label-column {_key(found[0])[1]}."
                )
        return own

    def _choose_field(self, column: str | None) -> None:
        files, fields = list(self.files.values()), dict[str, None]()
        for file in files[:: 1 + len(files) // _FILES_SAMPLED]:
            with suppress(HarmonicsError):  # Work that needs no labels must not stop here.
                fields |= dict.fromkeys(self._record(file))
        plain = {plain_name(field): field for field in fields}
        if column and fields and column not in fields:
            raise unknown("field", column, [*fields])
        usual = (plain[name] for name in (*LABEL_NAMES, "cls") if name in plain)
        self._field = (column or next(usual, "")) if fields else ""
        if self._field:
            self.origin = f'The labels come from "{self._field}" in the {_JSON} files.'
            return
        self.files = {}
        if fields:
            self.origin = (
                f"The {_JSON} files are not read for labels, unless --label-column names one of "
                f"their fields: {abbreviate([*fields])}."
            )

    def _label_in(self, file: str) -> Any:
        if isinstance(label := self._record(file).get(self._field), dict):
            raise HarmonicsError(
                f'"{self._field}" in {self._listing.path(file)} is nested. Pass --label-column.'
            )
        return label

    def _record(self, file: str) -> dict[str, Any]:
        with unless_damaged(self._listing.path(file), "is not JSON"):
            record = json.loads(self._text(file))
        return record if isinstance(record, dict) else {}

    def _text(self, file: str) -> str:
        most, path = _MOST_BYTES[suffix_of(file)], self._listing.path(file)
        if len(content := self._listing.start_of(file, most + 1)) > most:
            raise HarmonicsError(f"{path} is over {most:,} bytes. Put only its labels in it.")
        return decoded(content, path)[0]


def _key(name: str) -> tuple[str, str]:
    """Split a path at the first dot of its file's name."""
    folder, slash, file = name.rpartition("/")
    key, _, ending = file.partition(".")
    return folder + slash + key, ending
