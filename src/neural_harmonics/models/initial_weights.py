"""What a run's network starts as: random weights, a user's module, or an earlier run."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace

from torch import nn

from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.models.backbones import CustomConfig, backbone_config
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.encoder import Encoder


class InitialWeights(ABC):
    """Weights, and the way that they expect to see images.

    Attributes:
        config: The backbone's. Until `build`, it may lack what depends on the images.
        projector: The widths of the projector that comes with the weights, if one does.
    """

    config: BackboneConfig
    projector: tuple[int, ...] | None = None

    @abstractmethod
    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]: ...

    def default_size(self, side: int) -> int | None:
        """Return the size that suits these weights, for images whose shorter side is `side`."""
        return None

    def channels(self, found: int) -> int:
        """Return the network's number of channels, for images that have `found` of them."""
        return found

    def preprocessing(self, images: CachedImages, size: int) -> Preprocessing:
        measured = Preprocessing.measure(images, size)
        if bands := ", ".join(map(str, measured.constant_bands)):
            logger.warning(f"These bands are constant, and the network sees zeros: {bands}.")
        return measured

    def restore_projector(self, encoder: Encoder) -> None:  # noqa: B027
        """Most weights come with none, and leave the new projector random."""


class RandomWeights(InitialWeights):
    def __init__(self, backbone: str) -> None:
        self.config = backbone_config(backbone)

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        config = self.config.for_images(size, channels)
        return config, config.build()


class ModuleWeights(InitialWeights):
    """A copy of a user's own module, with whatever weights it came with."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self.config = module, CustomConfig(type(module).__name__)

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        return self.config, copy.deepcopy(self._module).cpu()


class RunWeights(InitialWeights):
    """An earlier run's network, which goes on seeing images as it did then."""

    def __init__(self, earlier: Encoder, was_trained: bool = True) -> None:
        self._earlier, self.config = earlier, earlier.backbone_config
        # An encoder that was not trained here has no projector only because it never needed one.
        widths = tuple(earlier.widths[1:])
        self.projector = widths if widths or was_trained else None

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        return self.config, self._earlier.backbone

    def default_size(self, side: int) -> int:
        return self._earlier.preprocessing.size

    def channels(self, found: int) -> int:
        known = self._earlier.preprocessing.channels
        if not are_compatible(found, known):
            raise HarmonicsError(
                f"The images have {found} bands, and {self._earlier.run} was trained on {known}."
            )
        return known

    def preprocessing(self, images: CachedImages, size: int) -> Preprocessing:
        known, spec = self._earlier.preprocessing, images.spec
        if known.crops_unasked or (known.transform and known.fit != spec.fit):
            logger.warning(
                f"{self._earlier.name} resizes images in another way, and the new run will use "
                f"--fit {spec.fit}. To compare the two as they are, use probe --against."
            )
        if {d: list(span) for d, span in spec.ranges.items()} != known.decode_spec().ranges:
            # Images of mixed depths are scaled by their own ranges, so the old scale is moot.
            return replace(Preprocessing.measure(images, size), mean=known.mean, std=known.std)
        known.require_scale(images.index.ranges, images.source.name)
        return replace(
            known, size=size, fit=spec.fit, reading=spec.reading, transform=None, is_fit_given=False
        )

    def restore_projector(self, encoder: Encoder) -> None:
        if encoder.widths == self._earlier.widths:
            encoder.projector.load_state_dict(self._earlier.projector.state_dict())
