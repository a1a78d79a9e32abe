"""The names of a run's files, and reading and writing those that are text."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import atomic_write, read_tensors, require_format
from neural_harmonics.options import MOST_YAML_BYTES, read_yaml
from neural_harmonics.runs import migrations
from neural_harmonics.runs.migrations import Record as Record

RUN_FILES = (
    CONFIG_FILE := "config.yaml",
    ADAPTATION_FILE := "adaptation.json",
    UNTRAINED_FILE := "untrained.safetensors",
    METRICS_FILE := "metrics.jsonl",
    CHECKS_FILE := "checks.jsonl",
    CHECKPOINT_FILE := "checkpoint.safetensors",
    ENCODER_FILE := "encoder.safetensors",
    CLASSIFIER_FILE := "classifier.safetensors",
    GRAPH_FILE := "graph.safetensors",
    PREVIEW_FILE := "preview.safetensors",
    PROBE_FILE := "probe.json",
    MISTAKES_FILE := "mistakes.json",
    DETECTION_FILE := "detection.json",
    AGREEMENT_FILE := "agreement.json",
    GALLERY_FILE := "gallery.json",
    REPORT_FILE := "report.html",
)
PROBE_FILES = CLASSIFIER_FILE, PROBE_FILE, MISTAKES_FILE, DETECTION_FILE
GRAPH_FILES = GRAPH_FILE, PREVIEW_FILE
EVENTS_FOLDER, REPLACED_FOLDER = "tensorboard", "replaced"
# `train --overwrite` writes its run in this folder of the old one, until it has an encoder.
SUCCESSOR_FOLDER = ".successor"
# It marks the events that a run wrote, which are the only ones that it may remove.
EVENTS_SUFFIX = ".harmonics"
CHECKPOINT_FORMAT = 2
# Format 2 adds what published models need, 3 their levelled form, 4 how images are cut and
# joined, 5 the twin networks, 6 their stem that keeps colour, 7 image towers, an adaptation's
# alternatives, and a fit that folds or that the user gave, 8 the wide twin network, and 9 pooling
# over rare patches and the mark of a distilled network.
# A file has the oldest format that can hold it.
ENCODER_FORMAT = 9

_FORMAT = _CONFIG_FORMAT = 1


def is_finished(run: Path) -> bool:
    """An interrupted run may have an encoder too, and a finished one may lack its checkpoint."""
    if not (run / ENCODER_FILE).exists():
        return False
    if not (run / CHECKPOINT_FILE).exists():
        return True
    return read_tensors(run / CHECKPOINT_FILE, "np", CHECKPOINT_FORMAT, names=())[0]["finished"]


def has_successor(run: Path) -> bool:
    return (run / SUCCESSOR_FOLDER / CONFIG_FILE).exists()


def stored_digest(run: Path) -> str | None:
    """`weights_digest` of the run's encoder, without torch. None if it has none that is whole."""
    try:
        tensors = dict(safetensors.deserialize((run / ENCODER_FILE).read_bytes()))
    except (OSError, safetensors.SafetensorError):
        return None
    digest = hashlib.sha256()
    for name in sorted(name for name in tensors if name.startswith("backbone.")):
        digest.update(tensors[name]["data"])
    return digest.hexdigest()


def was_trained(options: Mapping[str, Any]) -> bool:
    """From a run's config. It is false for a run that `fit`, `adapt` or `probe` made."""
    return "method" in options


def read_config(path: Path) -> Record:
    """The options in a run's config.yaml, or in a file like it that a user wrote."""
    try:
        with path.open("rb") as file:
            values = read_yaml(file.read(MOST_YAML_BYTES + 1)) or {}
    except OSError as error:
        raise HarmonicsError(f"Cannot read the config {path}: {error.strerror}.") from error
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}," if mark else path
        problem = getattr(error, "problem", None) or "save it as UTF-8"
        raise HarmonicsError(f"{place} is not valid YAML: {problem}.") from error
    if not isinstance(values, dict):
        raise HarmonicsError(f"{path} must hold lines of the form 'option: value'.")
    if "format" not in values:
        return values
    require_format(path, values.pop("format"), _CONFIG_FORMAT)
    return migrations.options(values)


def write_config(path: Path, options: Mapping[str, Any]) -> None:
    values = {name: value for name, value in options.items() if value is not None}
    with atomic_write(path) as scratch:
        YAML(pure=True).dump({"format": _CONFIG_FORMAT, **values}, scratch)


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(record))


def write_record(path: Path, record: Mapping[str, object]) -> None:
    with atomic_write(path) as scratch:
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


def read_adaptation(run: Path) -> Record | None:
    record = read_record(run / ADAPTATION_FILE)
    return record and migrations.adaptation(record)


def read_scores(run: Path) -> Record | None:
    record = read_record(run / PROBE_FILE)
    return record and migrations.scores(record)


def _whole_lines(path: Path) -> list[bytes]:
    """The lines of a .jsonl file, or none if it is absent. A killed run may leave half a line."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def _line(record: Mapping[str, object]) -> str:
    return json.dumps({"format": _FORMAT, **record}) + "\n"


def _parsed(path: Path, text: bytes) -> Record:
    try:
        version = (record := json.loads(text))["format"]
    except (ValueError, TypeError, KeyError) as error:
        raise HarmonicsError(f"{path} is damaged or is not a run's file. Copy it again.") from error
    require_format(path, version, _FORMAT)
    return record
