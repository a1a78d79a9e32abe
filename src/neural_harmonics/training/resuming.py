"""Refusing to continue a run with other settings or other images."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from neural_harmonics.console import say
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.storage import read_packed
from neural_harmonics.options import CUSTOM
from neural_harmonics.run_files import CHECKPOINT_FILE, CONFIG_FILE, ENCODER_FILE
from neural_harmonics.training.checkpoint import Checkpoint
from neural_harmonics.training.config import (
    CIRCUMSTANCES,
    TrainOptions,
    given_options,
    laid_over,
    method_name,
)


class ChangedError(HarmonicsError):
    """`cause` is the message without its remedy."""

    def __init__(self, cause: str, undoing: str) -> None:
        super().__init__(cause, undoing)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause}\n{self.args[1]}, or give a new run another --out. "
            "That one can start from these weights, with --init."
        )


def read_saved(run: Path) -> Checkpoint:
    """The checkpoint, with the encoder in it even if the run is finished."""
    configured = read_config(run)
    if (run / CHECKPOINT_FILE).exists():
        saved = Checkpoint.read(run)
        if changes := _changes(saved.options, configured):
            raise ChangedError(
                f"Cannot resume {run}, since its {CONFIG_FILE} was edited: {changes}.",
                "Put it back",
            )
    else:
        saved = Checkpoint(configured, {}, torch.empty(0), finished=True)
    return replace(saved, encoder=read_packed(run / ENCODER_FILE)) if saved.finished else saved


def continued_options(
    run: Path, stored: Mapping[str, Any], asked: Mapping[str, Any], given: Mapping[str, Any]
) -> TrainOptions:
    """The run's own settings, in today's circumstances.

    An option may be left out, or given as it was first `asked` for, or as it was `stored`.
    """
    before = TrainOptions(**laid_over({}, stored))
    new = {name: value for name, value in given.items() if _plain(value) != asked.get(name)}
    if changes := _changes(stored, new):
        raise ChangedError(f"Cannot resume {run} with other settings: {changes}.", "Leave them out")
    # A device or a compiler that was chosen for the first machine may not suit this one.
    usual = {**asdict(TrainOptions()), **asked, **given}
    return replace(before, **{name: usual[name] for name in CIRCUMSTANCES})


def read_config(run: Path) -> dict[str, Any]:
    return given_options(run / CONFIG_FILE, {}) if (run / CONFIG_FILE).exists() else {}


def restarted_options(
    run: Path, configured: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    """For a run that stopped before its first checkpoint, and so has nothing to lose."""
    is_changed = bool(_changes(configured, given))
    settings = "these options alone" if is_changed else "its own settings"
    say(f"{run} has no checkpoint, and starts afresh with {settings}.")
    kept = {name: value for name, value in configured.items() if name not in ("device", "compile")}
    return given if is_changed else laid_over(kept, given)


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
    raise ChangedError(
        f"Cannot resume {run} on other data: {change}.", "Give the images that it began with"
    )


def _changes(stored: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    was, now = (_settings(TrainOptions(**laid_over(stored, top))) for top in ({}, given))
    return "; ".join(
        f"{name} was {_shown(was.get(name))} and is now {_shown(value)}"
        for name, value in now.items()
        if value != was.get(name) and name.partition(".")[0] in given.keys() - CIRCUMSTANCES
    )


def _settings(options: TrainOptions) -> dict[str, Any]:
    """Each setting under its own name, and in one spelling."""
    values = asdict(options)
    values["method"] = method_name(options.method)
    if options.augment != CUSTOM:
        values["augment"] = asdict(options.augmentation())
    for group in ("loss", "augment"):
        if isinstance(values[group], dict):
            values |= {f"{group}.{name}": value for name, value in values.pop(group).items()}
    return _plain(values)


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value)
