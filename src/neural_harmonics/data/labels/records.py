"""Labels in JSON, as rows of a table: a list of records, a record on each line, or COCO's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from neural_harmonics.data.labels.tags import as_labels
from neural_harmonics.errors import HarmonicsError, unless_damaged
from neural_harmonics.tables.cells import Row, cell_text
from neural_harmonics.tables.reading import decoded, require_table

JSON_SUFFIXES, SHAPE_SUFFIXES = (".json", ".jsonl"), (".geojson", ".gpkg")

# JSON can spell one, and no file can then store it as text.
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")
_NO_SPACE = re.compile(r"\S")


def read_records(path: Path) -> list[Row]:
    """Read a JSON file as rows. The header is line 0, and the records are numbered from 1."""
    require_table(path, JSON_SUFFIXES)
    with unless_damaged(path, "is not JSON"):
        text, _ = decoded(path.read_bytes(), path)
        values = [*_values_in(text, path)]
        is_one_line = path.suffix.lower() == ".jsonl" and all(isinstance(v, dict) for v in values)
        content = values[0] if len(values) == 1 and not is_one_line else values
        if isinstance(content, dict) and content.get("type") == "FeatureCollection":
            raise HarmonicsError(f"{path} holds points or polygons. Give it the suffix .geojson.")
        if isinstance(content, dict) and content.keys() >= {"images", "categories"}:
            content = _from_coco(content)
        are_records = isinstance(content, list) and all(isinstance(r, dict) for r in content)
        if not (are_records and content):
            raise HarmonicsError(
                f"{path} is neither COCO's JSON nor a list of records, one for each image. "
                "Export the labels as one of those, or as CSV."
            )
        columns = {
            name: cells
            for name in dict.fromkeys(key for record in content for key in record)
            if (cells := _cells([record.get(name) for record in content])) is not None
        }
    if half := _HALF_A_CHARACTER.search("".join(chain(columns, *columns.values()))):
        raise HarmonicsError(f"{path} holds {half[0]!a}, which is half a character. Remove it.")
    rows = enumerate(zip(*columns.values(), strict=True), 1)
    return [Row(0, list(columns)), *(Row(number, list(cells)) for number, cells in rows)]


def _values_in(text: str, path: Path) -> Iterator[Any]:
    """Yield the JSON values that follow one another, of which a .json file usually has one."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NO_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise HarmonicsError(
                f"{path} is not JSON at line {error.lineno}, column {error.colno}: {error.msg}.\n"
                "Correct that. JSON allows no comments, and no comma after the last item."
            ) from error
        yield value


def _from_coco(coco: Mapping[str, list[Mapping[str, object]]]) -> list[dict[str, object]]:
    """Label each image with its annotations' categories. An image with none has no label."""
    names = {category["id"]: str(category["name"]) for category in coco["categories"]}
    found = defaultdict(set)
    if not coco.get("annotations"):
        return [{"file_name": image["file_name"]} for image in coco["images"]]
    for annotation in coco["annotations"]:
        found[annotation["image_id"]].add(names[annotation["category_id"]])
    return [
        {"file_name": image["file_name"], "label": sorted(found[image["id"]]) or None}
        for image in coco["images"]
    ]


def _cells(values: list[Any]) -> list[str] | None:
    """Return a column's text, or None if it holds boxes or the like."""
    # Label Studio wraps several choices, and gives a single one bare.
    values = [v["choices"] if isinstance(v, dict) and "choices" in v else v for v in values]
    lists = [None if v is None else v if isinstance(v, list) else [v] for v in values]
    if any(isinstance(item, dict | list) for items in lists for item in items or ()):
        return None
    return as_labels([items and [*map(cell_text, items)] for items in lists])
