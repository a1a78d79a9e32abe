"""The names of a run's files, and reading and writing those that are JSON."""

import json
import os
from pathlib import Path
from typing import Any

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import read_tensors, replacing, require_format

RUN_FILES = (
    CONFIG_FILE := "config.yaml",
    UNTRAINED_FILE := "untrained.safetensors",
    METRICS_FILE := "metrics.jsonl",
    CHECKS_FILE := "checks.jsonl",
    CHECKPOINT_FILE := "checkpoint.safetensors",
    ENCODER_FILE := "encoder.safetensors",
    CLASSIFIER_FILE := "classifier.safetensors",
    PROBE_FILE := "probe.json",
    GALLERY_FILE := "gallery.json",
    REPORT_FILE := "report.html",
)
EVENTS_FOLDER = "tensorboard"
CHECKPOINT_FORMAT = 1

Record = dict[str, Any]

_FORMAT = 1


def is_finished(run: Path) -> bool:
    """An interrupted run may have an encoder too, and a finished one may lack its checkpoint."""
    if not (run / ENCODER_FILE).exists():
        return False
    if not (run / CHECKPOINT_FILE).exists():
        return True
    return read_tensors(run / CHECKPOINT_FILE, "np", CHECKPOINT_FORMAT, names=())[0]["finished"]


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(record))


def write_record(path: Path, record: Record) -> None:
    with replacing(path) as scratch:
        scratch.write_text(_line(record), encoding="utf-8")


def read_records(path: Path) -> list[Record]:
    return [_parsed(path, line) for line in _whole_lines(path)]


def count_records(path: Path) -> int:
    return len(_whole_lines(path))


def keep_records(path: Path, count: int) -> None:
    if path.exists():
        os.truncate(path, sum(len(line) + 1 for line in _whole_lines(path)[:count]))


def read_record(path: Path) -> Record | None:
    return _parsed(path, path.read_bytes()) if path.exists() else None


def _whole_lines(path: Path) -> list[bytes]:
    """The lines of a .jsonl file, or none if it is absent. A killed run may leave half a line."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def _line(record: Record) -> str:
    return json.dumps({"format": _FORMAT, **record}) + "\n"


def _parsed(path: Path, text: bytes) -> Record:
    try:
        version = (record := json.loads(text))["format"]
    except (ValueError, TypeError, KeyError) as error:
        raise HarmonicsError(f"{path} is damaged or is not a run's file. Copy it again.") from error
    require_format(path, version, _FORMAT)
    return record
