"""All that a run needs to go on from where it stopped, in one safetensors file."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from neural_harmonics.files import read_tensors
from neural_harmonics.logs import timed
from neural_harmonics.models.storage import EncoderState, write_tensors
from neural_harmonics.runs import migrations
from neural_harmonics.runs.files import CHECKPOINT_FILE, CHECKPOINT_FORMAT
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.training.teacher import Targets

_IMAGES, _ENCODER, _OPTIMIZERS = "images", "encoder.", "optimizers."
_TAUGHT_ROWS, _TARGETS = "teacher-rows", "teacher-features"


@dataclass(frozen=True)
class TrainState:
    """How far a run has come. The order of the images and their views follow from `steps`.

    Attributes:
        progress: The share of the budget that is used.
        seconds: The time spent on steps.
        unrecorded: The terms of the steps since the last line of metrics.jsonl.
        lines: The length of each log, by the name of its file.
    """

    steps: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    unrecorded: list[dict[str, float]] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    """A finished run's checkpoint has no tensors but `images`.

    Attributes:
        options: Every setting, as resolved.
        asked: The options as the user gave them.
        images: A digest of each training image, in order.
        method: The method's own state, which is stored under its own names, such as predictor.*.
        targets: A teacher's features, so that a resumed run needs no teacher.
    """

    options: dict[str, object]
    asked: dict[str, object]
    images: Tensor
    state: TrainState = field(default_factory=TrainState)
    encoder: EncoderState = field(default_factory=lambda: EncoderState({}, {}))
    optimizers: dict[str, Tensor] = field(default_factory=dict)
    method: dict[str, Tensor] = field(default_factory=dict)
    targets: Targets | None = None
    finished: bool = False

    def emptied(self, state: TrainState) -> Self:
        """A finished run keeps only what tells `--resume` that it is the same run."""
        return type(self)(self.options, self.asked, self.images, state, finished=True)

    def write(self, run: Path) -> None:
        header = {
            "format": 2 if self.options.get("teacher") else 1,
            "finished": self.finished,
            "options": self.options,
            "asked": self.asked,
            "position": asdict(self.state),
            "encoder": self.encoder.header,
        }
        if taken := [name for name in self.method if not _is_of_the_method(name)]:
            raise ValueError(f"A checkpoint has its own use for the name {taken[0]}. Rename it.")
        tensors = {_IMAGES: self.images, **self.method}
        if targets := self.targets:
            tensors |= {_TAUGHT_ROWS: torch.from_numpy(targets.rows), _TARGETS: targets.features}
        for prefix, named in [(_ENCODER, self.encoder.tensors), (_OPTIMIZERS, self.optimizers)]:
            tensors |= {prefix + name: tensor for name, tensor in named.items()}
        write_tensors(run / CHECKPOINT_FILE, header, tensors)

    @classmethod
    def read(cls, run: Path) -> Self:
        header, tensors = read_tensors(run / CHECKPOINT_FILE, "pt", CHECKPOINT_FORMAT)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        rows = tensors.get(_TAUGHT_ROWS)
        return cls(
            migrations.options(header["options"]),
            header["asked"],
            tensors[_IMAGES],
            TrainState(**header["position"]),
            EncoderState(header["encoder"], under(_ENCODER)),
            under(_OPTIMIZERS),
            {name: tensor for name, tensor in tensors.items() if _is_of_the_method(name)},
            None if rows is None else Targets(rows.numpy(), tensors[_TARGETS]),
            header["finished"],
        )


class Checkpointer:
    """Decides when a checkpoint is written.

    One that the timer asks for is held back for a step. It replaces the last good checkpoint only
    once its weights have given a finite loss.
    """

    def __init__(self, folder: RunFolder, minutes: float, has_saved: bool) -> None:
        self._folder, self._seconds, self.has_saved = folder, 60 * minutes, has_saved
        self._held: Checkpoint | None = None
        self.start_clock()

    def start_clock(self) -> None:
        self._saved_at = time.monotonic()

    def after_step(
        self, snapshot: Callable[[], Checkpoint], was_finite: Callable[[], bool]
    ) -> None:
        """Both functions wait for the device, so they are called only when they are needed."""
        if self._held and was_finite():
            self.save(self._held)
        self._held = snapshot() if time.monotonic() - self._saved_at >= self._seconds else None

    @timed("Writing a checkpoint")
    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self._folder.working)
        self.has_saved = True
        self.start_clock()


def _is_of_the_method(name: str) -> bool:
    is_ours = name in (_IMAGES, _TAUGHT_ROWS, _TARGETS) or name.startswith((_ENCODER, _OPTIMIZERS))
    return not is_ours
