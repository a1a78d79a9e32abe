"""All that a run needs to go on from where it stopped, in one safetensors file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from neural_harmonics.files import read_tensors
from neural_harmonics.models.storage import Packed, write_tensors
from neural_harmonics.run_files import CHECKPOINT_FILE, CHECKPOINT_FORMAT


@dataclass
class Position:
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
    """

    options: dict[str, Any]
    asked: dict[str, Any]
    images: Tensor
    position: Position = field(default_factory=Position)
    encoder: Packed = field(default_factory=lambda: Packed({}, {}))
    optimizers: dict[str, Tensor] = field(default_factory=dict)
    predictor: dict[str, Tensor] = field(default_factory=dict)
    finished: bool = False

    def write(self, run: Path) -> None:
        header = {
            "format": CHECKPOINT_FORMAT,
            "finished": self.finished,
            "options": self.options,
            "asked": self.asked,
            "position": asdict(self.position),
            "encoder": self.encoder.header,
        }
        tensors = {"images": self.images}
        for group, named in [
            ("encoder", self.encoder.tensors),
            ("optimizers", self.optimizers),
            ("predictor", self.predictor),
        ]:
            tensors |= {f"{group}.{name}": tensor for name, tensor in named.items()}
        write_tensors(run / CHECKPOINT_FILE, header, tensors)

    @classmethod
    def read(cls, run: Path) -> Self:
        header, tensors = read_tensors(run / CHECKPOINT_FILE, "pt", CHECKPOINT_FORMAT)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        return cls(
            header["options"],
            header["asked"],
            tensors["images"],
            Position(**header["position"]),
            Packed(header["encoder"], under("encoder.")),
            under("optimizers."),
            under("predictor."),
            header["finished"],
        )
