"""All that a run's folder says of how it went."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike
from neural_harmonics.metrics.verdict import Verdict, judge
from neural_harmonics.run_files import (
    CHECKS_FILE,
    CONFIG_FILE,
    GALLERY_FILE,
    METRICS_FILE,
    PROBE_FILE,
    Record,
    is_finished,
    read_record,
    read_records,
)
from neural_harmonics.training.config import TrainOptions, gather_options


@dataclass(frozen=True)
class History:
    """A run that is under way, or was killed, lacks the later parts."""

    folder: Path
    options: TrainOptions
    log: list[Record]
    checks: list[Record]
    gallery: Record | None
    probe: Record | None
    is_finished: bool

    @classmethod
    def read(cls, run: PathLike) -> Self:
        folder = Path(run).expanduser()
        if not (folder / CONFIG_FILE).is_file():
            raise HarmonicsError(
                f"{folder} is not a run: it has no {CONFIG_FILE}. "
                "Give the folder that train's --out named."
            )
        return cls(
            folder,
            gather_options(folder / CONFIG_FILE, {}),
            read_records(folder / METRICS_FILE),
            read_records(folder / CHECKS_FILE),
            read_record(folder / GALLERY_FILE),
            read_record(folder / PROBE_FILE),
            is_finished(folder),
        )

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def verdict(self) -> Verdict:
        verdict = judge(self.checks, self.probe)
        if self.is_finished or verdict.word in ("collapsed", "worse than the start"):
            return verdict
        return verdict._replace(next_step="If the run has stopped, finish it with train --resume.")
