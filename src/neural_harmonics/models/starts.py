"""What a run's network starts as: random weights, or an earlier run's."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from torch import nn

from neural_harmonics.data.cache import Decoded
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.backbones import (
    Blueprint,
    build_backbone,
    design_backbone,
    require_backbone,
)
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.options import CUSTOM


class Start(ABC):
    """Weights, and the way that they expect to see images.

    Attributes:
        name: The backbone's name, as a config holds it.
        projector: The widths of the projector that comes with it, if one does.
    """

    name: str
    projector: tuple[int, ...] | None = None

    @abstractmethod
    def build(self, size: int, channels: int) -> tuple[Blueprint, nn.Module]: ...

    def usual_size(self, side: int) -> int | None:
        """The image size that suits these weights, for images whose shorter side is `side`."""
        return None

    def channels(self, found: int) -> int:
        """The network's channel count, for images that have `found`."""
        return found

    def preprocessing(self, decoded: Decoded, size: int, data_name: str) -> Preprocessing:
        return Preprocessing.measure(decoded, size)

    def restore_projector(self, encoder: Encoder) -> None:  # noqa: B027
        """Most starts leave the new projector random."""


class RandomStart(Start):
    """A user's own module keeps whatever weights it came with."""

    def __init__(self, backbone: str | nn.Module) -> None:
        self._backbone = backbone
        self.name = backbone if isinstance(backbone, str) else CUSTOM
        if isinstance(backbone, str):
            require_backbone(backbone)

    def build(self, size: int, channels: int) -> tuple[Blueprint, nn.Module]:
        blueprint = design_backbone(self._backbone, size, channels)
        if isinstance(self._backbone, str):
            return blueprint, build_backbone(blueprint)
        return blueprint, copy.deepcopy(self._backbone).cpu()


@dataclass
class RunStart(Start):
    """An earlier run's network, which goes on seeing images as it did then."""

    earlier: Encoder

    def __post_init__(self) -> None:
        blueprint = self.earlier._blueprint
        self.name = CUSTOM if blueprint["kind"] == CUSTOM else blueprint["name"]
        self.projector = tuple(self.earlier._widths[1:])

    def build(self, size: int, channels: int) -> tuple[Blueprint, nn.Module]:
        return self.earlier._blueprint, self.earlier.backbone

    def usual_size(self, side: int) -> int:
        return self.earlier._preprocessing.size

    def channels(self, found: int) -> int:
        known = len(self.earlier._preprocessing.mean)
        if not are_compatible(found, known):
            raise HarmonicsError(
                f"The images have {found} bands, and {self.earlier.run} was trained on {known}."
            )
        return known

    def preprocessing(self, decoded: Decoded, size: int, data_name: str) -> Preprocessing:
        known, layout = self.earlier._preprocessing, decoded.layout
        if {d: list(span) for d, span in layout.ranges.items()} != known.layout().ranges:
            # Images of mixed depths are scaled by their own ranges, so the old scale is moot.
            return replace(Preprocessing.measure(decoded, size), mean=known.mean, std=known.std)
        known.require_scale(decoded.tally.ranges, data_name)
        return replace(known, size=size, fit=layout.fit, reading=layout.reading)

    def restore_projector(self, encoder: Encoder) -> None:
        if encoder._widths == self.earlier._widths:
            encoder.projector.load_state_dict(self.earlier.projector.state_dict())
