"""Training and scoring a grid of runs, and picking up wherever it was stopped."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from neural_harmonics.commands.train import train
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.sources.base import Source
from neural_harmonics.default_recipe import EARLY_SHARE
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.runtime import Layer
from neural_harmonics.files import PathLike, digest_of
from neural_harmonics.hardware import fork_rng, pick_device, tuned_for_throughput
from neural_harmonics.logs import logger, silenced
from neural_harmonics.methods import find_method
from neural_harmonics.methods.base import OwnMethod
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.paper.labelled_images import LabelledImages
from neural_harmonics.paper.scales import Scale
from neural_harmonics.paper.scoring import MOST_LABELS_WHEN_SMALL, score
from neural_harmonics.runs.files import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    METRICS_FILE,
    Record,
    is_finished,
    read_config,
    read_record,
    read_records,
    write_record,
)
from neural_harmonics.training.checkpoint.resuming import (
    Request,
    ResumeError,
    continued_options,
    read_checkpoint,
)
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper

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
    """`methods` gives what `train` takes for each name: that name, or a user's own code."""

    data: Dataset
    training: Source
    testing: Source | None
    folder: Path
    scale: Scale
    methods: Mapping[str, str | OwnMethod]
    config: PathLike | None
    device: str | None
    _images: LabelledImages | None = field(default=None, init=False)

    def estimate(self, cells: Sequence[Cell]) -> float:
        """Say and return the seconds that are left, from a step that is timed here and now."""
        for cell in cells:
            self._check(cell)
        left = [cell for cell in cells if not (self._run(cell) / _SCORES_FILE).exists()]
        seconds = len(left) * self._seconds_for(left[0]) if left else 0.0
        logger.info(
            f"{len(left)} of the {len(cells)} runs are left, and will take about "
            f"{timedelta(seconds=round(seconds))}. The same command resumes them."
        )
        return seconds

    def results(self, cells: Sequence[Cell], untrained_of: Iterable[Cell] = ()) -> list[Record]:
        """Train and score each cell. Those in `untrained_of` are also scored before training."""
        records = []
        for number, cell in enumerate(cells, 1):
            logger.info(f"Run {number} of {len(cells)}: {cell.name}")
            options: Mapping[str, Any] = self._options(cell) | {"method": self.methods[cell.method]}
            with _in_a_sweep(), silenced(is_finished(self._run(cell)) or self.scale.recipe is None):
                encoder = train(self.data, self._run(cell), resume=True, **options)
            scores = self._scored(encoder, _SCORES_FILE, ["backbone", "projector"])
            records.append(cell._asdict() | self._effort(cell) | scores)
            logger.info(f"  {scores['backbone']['top1']:.1%} top-1")
            if cell in untrained_of:
                scores = self._scored(load_untrained(encoder), _UNTRAINED_SCORES_FILE, ["backbone"])
                records.append(cell._asdict() | {"method": "untrained"} | scores)
        return records

    def _check(self, cell: Cell) -> None:
        """Refuse bad settings now, and those that differ from a run that has already begun."""
        run, options = self._run(cell), self._options(cell)
        loss = TrainOptions.from_dict(options).loss
        find_method(self.methods[cell.method]).create(loss, BackboneTraits())
        if not (run / CHECKPOINT_FILE).exists():
            return
        with _in_a_sweep():
            saved = read_checkpoint(run)
            continued_options(run, saved.options, saved.asked, options)
        if self._own_code(cell):
            logger.warning(
                f"{run} is kept, and a run stores no code. "
                f"If {cell.method} has changed since, delete that folder."
            )

    def _effort(self, cell: Cell) -> Record:
        """Return the views, batch and steps that the run really had, which should be equal."""
        config = read_config(self._run(cell) / CONFIG_FILE)
        steps = read_records(self._run(cell) / METRICS_FILE)[-1]["step"]
        return {"views": config["views"], "batch_size": config["batch_size"], "steps": steps}

    def _scored(self, encoder: Encoder, name: str, layers: Sequence[Layer]) -> Record:
        images = self._labelled(encoder)
        task, digests = images.task, (part.index.digests for part in images.parts)
        basis = digest_of(
            chain([encoder.weights_digest(), self.scale.sgd_epochs, task.labels.tolist()], *digests)
        )
        stored = read_record(encoder.own_run() / name)
        if stored is None or stored["basis"] != basis:
            scores = score(encoder, images, layers, self.scale.sgd_epochs)
            stored = {"basis": basis, "scores": scores}
            write_record(encoder.own_run() / name, stored)
        return stored["scores"]

    def _labelled(self, encoder: Encoder) -> LabelledImages:
        """Every run of a sweep reads images alike, so the first one's serve for all."""
        if self._images is None:
            extractor = encoder.extractor()
            self._images = LabelledImages.prepare(extractor, self.training, self.testing, 0)
        return self._images

    def _seconds_for(self, cell: Cell) -> float:
        options = replace(TrainOptions.from_dict(self._options(cell)), compile=False)
        device = pick_device(options.device)
        with fork_rng(device), tuned_for_throughput(device):
            with silenced():
                custom = CustomParts(method=self._own_code(cell))
                setup = Setup(self.data, self._run(cell), Request(options, {}), custom)
            task = self._labelled(setup.encoder).task  # Bad labels show now, and not after a run.
            stepper = Stepper(setup)
            for step in range(2):
                started = time.monotonic()
                stepper.train_step(step, 1.0)["loss"].item()
        step_seconds, config = time.monotonic() - started, setup.config
        steps = config.budget.steps(setup.loader.steps_per_epoch)
        mean_area = EARLY_SHARE * config.early_scale**2 + 1 - EARLY_SHARE
        training = 60 * config.budget.amount if steps is None else steps * step_seconds * mean_area
        if self.scale.sgd_epochs is None:
            passes = min(len(task.train), MOST_LABELS_WHEN_SMALL) + len(task.test)
        else:
            passes = (self.scale.sgd_epochs + 1) * len(task.train) + len(task.test)
        return (
            training + passes / (config.views * config.batch_size) * step_seconds * _FORWARD_SHARE
        )

    def _options(self, cell: Cell) -> dict[str, object]:
        method = find_method(self.methods[cell.method])
        options = self.scale.options(self.config, method, cell.depth, cell.seed)
        options = self.data.without_tables().options | options
        return options | ({"device": self.device} if self.device else {})

    def _own_code(self, cell: Cell) -> OwnMethod | None:
        return None if isinstance(method := self.methods[cell.method], str) else method

    def _run(self, cell: Cell) -> Path:
        return self.folder / "runs" / cell.name


@contextmanager
def _in_a_sweep() -> Iterator[None]:
    """Replace the advice of `train`, which names options that `reproduce` lacks."""
    try:
        yield
    except ResumeError as error:
        raise HarmonicsError(f"{error.cause}\nGive a different sweep another --out.") from error
    except (KeyboardInterrupt, SystemExit):
        logger.warning("Stopped. The same command resumes the sweep.")
        raise
