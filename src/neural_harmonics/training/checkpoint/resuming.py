"""Deciding whether a run goes on from a checkpoint, and refusing other settings or images."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from neural_harmonics.distributed import Distributed
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.methods import method_name, method_or_base
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.runs.files import CHECKPOINT_FILE, CONFIG_FILE, ENCODER_FILE
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint
from neural_harmonics.training.config.merging import gather_options, merge_options
from neural_harmonics.training.config.options import RUNTIME_OPTIONS, TrainOptions
from neural_harmonics.training.initialisation import require_apart


class ResumeError(HarmonicsError):
    """A run cannot be resumed. `cause` says why, for a caller that has another remedy."""

    def __init__(self, cause: str, undoing: str) -> None:
        super().__init__(cause, undoing)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause}\n{self.args[1]}, or give a new run another --out. "
            "That one can start from these weights, with --init."
        )


class Request(NamedTuple):
    """What `train` is to do.

    Attributes:
        options: The options to train with. For a resumed run they are those that it stored.
        asked: Only the options that the user gave.
        checkpoint: The one to go on from, if there is one.
    """

    options: TrainOptions
    asked: dict[str, object]
    checkpoint: Checkpoint | None = None


def reconcile(folder: RunFolder, asked: dict[str, object], distributed: Distributed) -> Request:
    """Decide whether to resume or to start afresh, and with which options. It changes no file."""
    # A bad value is named before any comparison with the stored ones.
    TrainOptions.from_dict(asked)
    has_weights, run = distributed.on_main(lambda: (folder.open(), folder.working))
    folder.working = run
    if has_weights:
        checkpoint = distributed.on_main(lambda: read_checkpoint(run))
        options = continued_options(folder.path, checkpoint.options, checkpoint.asked, asked)
        return Request(options, asked, checkpoint)
    if folder.resume and (stored := distributed.on_main(lambda: _stored_options(run))):
        asked = _restarted_options(folder.path, stored, asked)
    options = TrainOptions.from_dict(asked)
    require_apart(options.init, folder.path, "starts from")
    require_apart(options.teacher, folder.path, "learns from")
    return Request(options, asked)


def read_checkpoint(run: Path) -> Checkpoint:
    """Read the checkpoint. A finished run's has no weights, so they come from its encoder."""
    configured = _stored_options(run)
    if (run / CHECKPOINT_FILE).exists():
        checkpoint = Checkpoint.read(run)
        if changes := _changes(checkpoint.options, configured):
            raise ResumeError(
                f"Cannot resume {run}, since its {CONFIG_FILE} was edited: {changes}.",
                "Put it back",
            )
    else:
        checkpoint = Checkpoint(configured, {}, torch.empty(0), finished=True)
    if checkpoint.finished:
        return replace(checkpoint, encoder=EncoderState.read(run / ENCODER_FILE))
    return checkpoint


def continued_options(
    run: Path,
    stored: Mapping[str, object],
    asked: Mapping[str, object],
    given: Mapping[str, object],
) -> TrainOptions:
    """Return the run's own settings, with the runtime options of this attempt.

    An option may be left out, or given as it was first `asked` for, or as it was `stored`.
    """
    before = TrainOptions.from_dict(merge_options({}, stored))
    new = {name: value for name, value in given.items() if _plain(value) != asked.get(name)}
    if changes := _changes(stored, new):
        raise ResumeError(f"Cannot resume {run} with other settings: {changes}.", "Leave them out")
    # A device or a compiler that was chosen for the first machine may not suit this one.
    usual = {**asdict(TrainOptions()), **asked, **given}
    return replace(before, **{name: usual[name] for name in RUNTIME_OPTIONS})


def _stored_options(run: Path) -> dict[str, object]:
    return gather_options(run / CONFIG_FILE, {}) if (run / CONFIG_FILE).exists() else {}


def _restarted_options(
    run: Path, configured: dict[str, object], given: dict[str, object]
) -> dict[str, object]:
    """A run that stopped before its first checkpoint has nothing to lose, and starts again."""
    is_changed = bool(_changes(configured, given))
    settings = "these options alone" if is_changed else "its own settings"
    logger.info(f"The run in {run} has no checkpoint, and starts afresh with {settings}.")
    kept = {name: value for name, value in configured.items() if name not in ("device", "compile")}
    return given if is_changed else merge_options(kept, given)


def require_same_images(run: Path, stored: ArrayLike, found: ArrayLike, ids: Sequence[str]) -> None:
    """Images are known by their pixels, so the data may move or be copied."""
    stored, found = np.asarray(stored), np.asarray(found)
    # A finished run whose checkpoint was deleted has no digests.
    if np.array_equal(stored, found) or not len(stored):
        return
    shared = min(len(stored), len(found))
    first = int(np.append(stored[:shared] != found[:shared], True).argmax())
    count = f"it had {len(stored):,} images and has {len(found):,}"
    place = f"first differs in the place of {ids[first]}" if first < len(found) else "ends early"
    change = f"{count}, and {place}" if len(stored) != len(found) else f"it {place}"
    raise ResumeError(
        f"Cannot resume {run} on other data: {change}.", "Give the images that it began with"
    )


def _changes(stored: Mapping[str, object], given: Mapping[str, object]) -> str:
    was, now = (
        _settings(TrainOptions.from_dict(merge_options(stored, top))) for top in ({}, given)
    )
    return "; ".join(
        f"{name} was {_shown(was.get(name))} and is now {_shown(value)}"
        for name, value in now.items()
        if value != was.get(name) and name.partition(".")[0] in given.keys() - RUNTIME_OPTIONS
    )


def _settings(options: TrainOptions) -> dict[str, object]:
    """Give each setting a name of its own and one spelling, so that they can be compared."""
    values = asdict(options)
    values["method"] = method_name(options.method)
    values["loss"] = method_or_base(options.method).with_implied(options.loss)
    values["augment"] = options.strengths()
    for group in ("loss", "augment"):
        if isinstance(values[group], dict):
            values |= {f"{group}.{name}": value for name, value in values.pop(group).items()}
    return _plain(values)


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value)
