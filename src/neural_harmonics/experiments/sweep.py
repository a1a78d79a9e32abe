"""Training and scoring a grid of runs, and picking up wherever it was stopped."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from neural_harmonics.console import say, silenced
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.source import Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.experiments.scales import run_options
from neural_harmonics.experiments.scoring import MOST_LABELS_WHEN_SMALL, score
from neural_harmonics.files import PathLike, fingerprint
from neural_harmonics.hardware import own_random_state, pick_device, tuned_for_repetition
from neural_harmonics.models.embedding import Layer
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import digest, load_untrained
from neural_harmonics.run_files import (
    CHECKPOINT_FILE,
    Record,
    is_finished,
    read_record,
    write_record,
)
from neural_harmonics.training.budget import mean_area
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.labelled import LabelledImages
from neural_harmonics.training.method import Method
from neural_harmonics.training.origin import choose_start
from neural_harmonics.training.resuming import ChangedError, continued_options, read_saved
from neural_harmonics.training.setup import set_up
from neural_harmonics.training.step import Stepper

_SCORES_FILE, _UNTRAINED_SCORES_FILE = "scores.json", "untrained-scores.json"
# A forward pass alone costs about this share of a training step on as many images.
_FORWARD_SHARE = 1 / 3


class Cell(NamedTuple):
    method: str
    depth: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.method}-depth{self.depth}-seed{self.seed}"


@dataclass
class Sweep:
    """Without a `recipe` the scale is small, and without `sgd_epochs` the probe is quick."""

    train: Callable[..., Encoder]
    data: Data
    training: Source
    testing: Source | None
    folder: Path
    recipe: str | None
    sgd_epochs: int | None
    config: PathLike | None
    device: str | None
    _images: LabelledImages | None = field(default=None, init=False)

    def estimate(self, cells: Sequence[Cell]) -> float:
        """Say and return the seconds that are left, from a step that is timed here and now."""
        for cell in cells:
            options = TrainOptions(**self._options(cell))
            Method.choose(options.method, options.loss)
            if (self._run(cell) / CHECKPOINT_FILE).exists():
                with _in_a_sweep():
                    saved = read_saved(self._run(cell))
                    continued_options(
                        self._run(cell), saved.options, saved.asked, self._options(cell)
                    )
        left = [cell for cell in cells if not (self._run(cell) / _SCORES_FILE).exists()]
        seconds = len(left) * self._seconds_for(left[0]) if left else 0.0
        say(
            f"{len(left)} of the {len(cells)} runs are left, and will take about "
            f"{timedelta(seconds=round(seconds))}. The same command resumes them."
        )
        return seconds

    def results(self, cells: Sequence[Cell], untrained_of: Iterable[Cell] = ()) -> list[Record]:
        """A record for each cell, and one more for the step 0 of each in `untrained_of`."""
        records = []
        for number, cell in enumerate(cells, 1):
            say(f"Run {number} of {len(cells)}: {cell.name}")
            with _in_a_sweep(), silenced(is_finished(self._run(cell)) or self.recipe is None):
                encoder = self.train(self.data, self._run(cell), resume=True, **self._options(cell))
            scores = self._scored(encoder, _SCORES_FILE, ["backbone", "projector"])
            records.append(cell._asdict() | scores)
            say(f"  {scores['backbone']['top1']:.1%} top-1")
            if cell in untrained_of:
                scores = self._scored(load_untrained(encoder), _UNTRAINED_SCORES_FILE, ["backbone"])
                records.append(cell._asdict() | {"method": "untrained"} | scores)
        return records

    def _scored(self, encoder: Encoder, name: str, layers: Sequence[Layer]) -> Record:
        images = self._labelled(encoder)
        task, digests = images.task, (part.tally.digests for part in images.parts)
        basis = fingerprint(
            chain([digest(encoder), self.sgd_epochs, task.labels.tolist()], *digests)
        )
        stored = read_record(encoder.run / name)
        if stored is None or stored["basis"] != basis:
            stored = {"basis": basis, "scores": score(encoder, images, layers, self.sgd_epochs)}
            write_record(encoder.run / name, stored)
        return stored["scores"]

    def _labelled(self, encoder: Encoder) -> LabelledImages:
        """Every run of a sweep reads images alike, so the first one's serve for all."""
        if self._images is None:
            layout = encoder._preprocessing.layout()
            self._images = LabelledImages.prepare(encoder, layout, self.training, self.testing, 0)
        return self._images

    def _seconds_for(self, cell: Cell) -> float:
        options = replace(TrainOptions(**self._options(cell)), compile=False)
        method, device = Method.choose(options.method, options.loss), pick_device(options.device)
        with own_random_state(device), tuned_for_repetition(device):
            start = choose_start(options, None, device)
            with silenced():
                parts = set_up(self.data, self._run(cell), options, method, start, device)
            task = self._labelled(parts.encoder).task  # Bad labels show now, and not after a run.
            take_step = Stepper(parts.encoder, parts.feed, parts.plan)
            for step in range(2):
                started = time.monotonic()
                take_step(step, 1.0)["loss"].item()
        step_seconds, plan = time.monotonic() - started, parts.plan
        steps = plan.budget.steps(parts.feed.steps_per_epoch)
        training = (
            60 * plan.budget.amount
            if steps is None
            else steps * step_seconds * mean_area(plan.early_scale)
        )
        if self.sgd_epochs is None:
            passes = min(len(task.train), MOST_LABELS_WHEN_SMALL) + len(task.test)
        else:
            passes = (self.sgd_epochs + 1) * len(task.train) + len(task.test)
        return training + passes / (plan.views * plan.batch_size) * step_seconds * _FORWARD_SHARE

    def _options(self, cell: Cell) -> dict[str, Any]:
        options = run_options(self.recipe, self.config, *cell)
        return options | ({"device": self.device} if self.device else {})

    def _run(self, cell: Cell) -> Path:
        return self.folder / "runs" / cell.name


@contextmanager
def _in_a_sweep() -> Iterator[None]:
    """The advice of `train` names options that `reproduce` lacks."""
    try:
        yield
    except ChangedError as error:
        raise HarmonicsError(f"{error.cause}\nGive a different sweep another --out.") from error
    except (KeyboardInterrupt, SystemExit):
        say("Stopped. The same command resumes the sweep.")
        raise
