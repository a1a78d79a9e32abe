"""All that a run's folder says of how it went."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.metrics.verdict import Verdict, judge, judge_adaptation
from neural_harmonics.runs.files import (
    AGREEMENT_FILE,
    CHECKS_FILE,
    CONFIG_FILE,
    DETECTION_FILE,
    GALLERY_FILE,
    METRICS_FILE,
    MISTAKES_FILE,
    SUCCESSOR_FOLDER,
    Record,
    has_successor,
    is_finished,
    read_adaptation,
    read_config,
    read_record,
    read_records,
    read_scores,
    stored_digest,
    was_trained,
)
from neural_harmonics.runs.replacing import settle


@dataclass(frozen=True)
class RunHistory:
    """A run that is under way, or was killed, lacks the later parts."""

    folder: Path
    options: Record
    log: list[Record]
    checks: list[Record]
    gallery: Record | None
    probe: Record | None
    mistakes: Record | None
    adaptation: Record | None
    agreement: Record | None
    is_finished: bool
    detection: Record | None = None

    @classmethod
    def read(cls, run: PathLike) -> Self:
        settle(folder := Path(run).expanduser())
        options = read_config(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else {}
        if not options.keys() >= {"backbone", "image_size"}:
            raise HarmonicsError(
                f"{folder} is not a run: it has no {CONFIG_FILE} of ours. "
                "Give the folder that --out named."
            )
        probe = _unless_stale(read_scores(folder), folder, "probe")
        return cls(
            folder,
            options,
            read_records(folder / METRICS_FILE),
            read_records(folder / CHECKS_FILE),
            read_record(folder / GALLERY_FILE),
            probe,
            read_record(folder / MISTAKES_FILE) if probe else None,
            read_adaptation(folder),
            _unless_stale(read_record(folder / AGREEMENT_FILE), folder, "rank"),
            is_finished(folder),
            read_record(folder / DETECTION_FILE),
        )

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def was_trained(self) -> bool:
        return was_trained(self.options)

    @property
    def verdict(self) -> Verdict:
        if not has_successor(self.folder):
            return self._own_verdict
        return self._own_verdict._replace(
            next_step="This is the old run, and train --overwrite has begun one to replace it, in "
            f"{self.folder / SUCCESSOR_FOLDER}. If that has stopped, finish it with train "
            "--resume, or delete that folder to keep this run."
        )

    @property
    def _own_verdict(self) -> Verdict:
        if self.adaptation and not self.was_trained:
            return judge_adaptation(
                self.options["init"], self.adaptation, self.probe, self.agreement
            )
        if not self.was_trained:
            fitted = "a detector" if self.detection else "a classifier"
            reason = f"This run holds {self.options.get('init')} as it was, with {fitted}."
            return Verdict("unchanged", reason, "Use it with predict or export.")
        verdict = judge(self.checks, self.probe, self.agreement)
        if self.is_finished or verdict.word in ("collapsed", "worse than the start"):
            return verdict
        return verdict._replace(next_step="If the run has stopped, finish it with train --resume.")


def _unless_stale(record: Record | None, folder: Path, command: str) -> Record | None:
    if record and "encoder_digest" in record and record["encoder_digest"] != stored_digest(folder):
        logger.warning(f"The scores in {folder} are another encoder's. Run {command} again.")
        return None
    return record
