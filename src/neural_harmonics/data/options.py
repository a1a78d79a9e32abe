"""The options that say which images DATA holds, and which columns of a table describe them."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Annotated, Any, Literal, Self

from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.options import Range, require_ranges

Uncertain = Literal["absent", "present", "unlabelled"]

COLUMN_OPTIONS = ("path_column", "label_column", "group_column", "sheet")

# These choose or describe images. Any other option, and so any new one, joins the fingerprint.
_CHANGE_NO_PIXEL = {
    *("exclude", "keep_masks", "splits", "class_depth", "sheet"),
    *("label_column", "label_pattern", "no_label", "uncertain", "group_column", "group_pattern"),
}
_SMALLEST_TILE, _LARGEST_TILE = 8, 8192


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Options that state what would otherwise be worked out from the names of files and columns.

    Args:
        tile: Cut each larger image into square tiles of this side. By default as the run was
            made, and 0 for none.
        band_pattern: A regular expression for the band in a file's name, such as "_(red|green)".
            Files that differ only in that are joined into one image.
        bands: With `band_pattern`, the bands to use, in order and separated by commas.
        exclude: Leave out the files and folders that match this glob. It may be repeated.
        keep_masks: Read the files that look like segmentation masks as images.
        splits: Whether folders like train and test, or a split column, are splits: true or false.
        class_depth: Which folder of an image's path names its class, from 1. 0 means none.
        path_column: The column that names the images or holds them, by name or position.
        label_column: The column of labels, by name or position. Or several columns of 0 and 1,
            separated by commas.
        label_pattern: A regular expression for the label in an image's path, such as "cat|dog".
        no_label: The label that means no label, in place of −1. With none, −1 and words such as
            unlabelled are classes.
        uncertain: What −1 or NA means in a table's columns of 0 and 1: that the tag is absent, that
            it is present, or that the image is unlabelled.
        group_column: The column of patients, slides or the like, by name or position.
        group_pattern: A regular expression for the group in an image's path, such as "P[0-9]+".
        sheet: The sheet to read, in a workbook that has several.
    """

    tile: int | None = None
    band_pattern: str | None = None
    bands: str | None = None
    exclude: str | list[str] | None = None
    keep_masks: bool = False
    splits: bool | None = None
    class_depth: Annotated[int | None, Range(0)] = None
    path_column: str | None = None
    label_column: str | None = None
    label_pattern: str | None = None
    no_label: str | None = None
    uncertain: Uncertain | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        require_ranges(self)
        fits = not self.tile or _SMALLEST_TILE <= self.tile <= _LARGEST_TILE
        require(fits, "tile", self.tile, f"from {_SMALLEST_TILE} to {_LARGEST_TILE:,}, or 0")
        for name in ("band_pattern", "label_pattern", "group_pattern"):
            try:
                re.compile(getattr(self, name) or "")
            except re.error as error:
                raise HarmonicsError(f"{name} is not a regular expression: {error}.") from error
        if self.bands and not self.band_pattern:
            raise HarmonicsError("--bands chooses among files, so it needs --band-pattern.")
        if self.group_column and self.group_pattern:
            raise HarmonicsError("Give --group-column or --group-pattern, not both.")

    def given(self, stated: Mapping[str, Any]) -> Self:
        """These options, which a run remembers, with those that the user has `stated` on top."""
        is_same_pattern = stated.get("band_pattern", self.band_pattern) == self.band_pattern
        # Another pattern may spell the bands otherwise.
        return replace(self, **{"bands": self.bands if is_same_pattern else None, **stated})

    def for_pixels(self) -> "DataOptions":
        """Only the options that decide what an image's pixels are."""
        names = {each.name for each in fields(DataOptions)} - _CHANGE_NO_PIXEL
        return DataOptions(**{name: value for name in names if (value := getattr(self, name))})

    def to_json(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value}

    def without_columns(self) -> Self:
        return self.given(dict.fromkeys(COLUMN_OPTIONS))


NO_OPTIONS = DataOptions()
