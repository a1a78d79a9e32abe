"""The names of a run's files, and reading and writing those that are JSON."""

import json
from pathlib import Path
from typing import Any

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import replacing, require_format

RUN_FILES = (
    CONFIG_FILE := "config.yaml",
    METRICS_FILE := "metrics.jsonl",
    CHECKS_FILE := "checks.jsonl",
    ENCODER_FILE := "encoder.safetensors",
    UNTRAINED_FILE := "untrained.safetensors",
    CLASSIFIER_FILE := "classifier.safetensors",
    PROBE_FILE := "probe.json",
    GALLERY_FILE := "gallery.json",
    REPORT_FILE := "report.html",
)

Record = dict[str, Any]

_FORMAT = 1


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(record))


def write_record(path: Path, record: Record) -> None:
    with replacing(path) as scratch:
        scratch.write_text(_line(record), encoding="utf-8")


def read_records(path: Path) -> list[Record]:
    """The lines of a .jsonl file, or none if it is absent. A killed run may leave half a line."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [_parsed(path, line) for line in lines]


def read_record(path: Path) -> Record | None:
    return _parsed(path, path.read_bytes()) if path.exists() else None


def _line(record: Record) -> str:
    return json.dumps({"format": _FORMAT, **record}) + "\n"


def _parsed(path: Path, text: bytes) -> Record:
    try:
        version = (record := json.loads(text))["format"]
    except (ValueError, TypeError, KeyError) as error:
        raise HarmonicsError(f"{path} is damaged or is not a run's file. Copy it again.") from error
    require_format(path, version, _FORMAT)
    return record
