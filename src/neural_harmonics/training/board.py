"""Copying a run's logs to TensorBoard."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from neural_harmonics.errors import missing_extra
from neural_harmonics.run_files import EVENTS_FOLDER, Record


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise missing_extra("--tensorboard", "tensorboard", "tensorboard")


class Board:
    """Does nothing unless it `is_wanted`. TensorBoard hides what was logged beyond `steps`."""

    def __init__(self, run: Path, steps: int, is_wanted: bool) -> None:
        self._writer = None
        if is_wanted:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(run / EVENTS_FOLDER), purge_step=steps and steps + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def show(self, section: str, record: Record) -> None:
        if self._writer:
            for tag, value in _scalars(section, {**record, "step": None}):
                self._writer.add_scalar(tag, value, record["step"])


def _scalars(prefix: str, record: Record) -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _scalars(f"{prefix}/{name}", value)
        elif value is not None:
            yield f"{prefix}/{name}", value
