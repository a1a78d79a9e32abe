"""What the rest of the package may know of a backbone, so that none of it asks for a name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from neural_harmonics.default_recipe import EARLY_SCALE
from neural_harmonics.errors import HarmonicsError, UnsuitableSizeError
from neural_harmonics.options import CUSTOM


class MuonSettings(NamedTuple):
    """AdamW trains the parameters that Muon does not, at `companion_share` of Muon's rate.

    The last two are the defaults of `train`'s options, from random weights.
    """

    rate: float
    weight_decay: float
    momentum: float = 0.9
    companion_share: float = 0.05
    norm_rate: float = 1.0
    projector_optimizer: Literal["muon", "adamw"] = "adamw"


@dataclass(frozen=True, kw_only=True)
class BackboneTraits:
    """How a family of networks is best trained. The defaults are safe for one that we do not know.

    Attributes:
        optimizer: The default from random weights. Muon suits convolutions that BatchNorm follows.
        muon: Muon's settings. The rate and the decay are only defaults.
        early_scale: The default size of the early views, as a share of the image size.
        late_scale: The size of the later views, if the early ones were smaller still.
        projector_width: The default width of the projector's first layer.
        prefers_sphere: A loss that can put its outputs on a sphere does so by default.
        prefers_contrast: A loss that can push the nearest images apart hardest does so by default.
        photos: Changes to the strengths of that preset, from random weights.
        orientation: The default of that option, from random weights.
        fixed_size: The usual image size, if the network takes only one size once it is built.
        supports_cuda_graph: Its forward pass never branches on a value.
        may_skip_parameters: Its forward pass may leave some parameters without a gradient.
        may_be_wrapped: No export needs it bare, so training may end by levelling it.
        may_shrink_to_a_point: It may convolve a 1 × 1 map, if the image is small.
        ignores_mirroring: It is built to treat an image and its mirror image alike.
    """

    optimizer: Literal["muon", "adamw"] = "adamw"
    muon: MuonSettings = MuonSettings(0.06, 0.1)  # noqa: RUF009
    early_scale: float = 1.0
    late_scale: float = 1.0
    projector_width: int = 512
    prefers_sphere: bool = False
    prefers_contrast: bool = False
    photos: Mapping[str, float] = field(default_factory=dict)
    orientation: float = 0.0
    fixed_size: int | None = None
    supports_cuda_graph: bool = False
    may_skip_parameters: bool = False
    may_be_wrapped: bool = False
    may_shrink_to_a_point: bool = True
    ignores_mirroring: bool = False


CONVOLUTIONAL = BackboneTraits(optimizer="muon", early_scale=EARLY_SCALE, supports_cuda_graph=True)


@dataclass(frozen=True)
class BackboneConfig(ABC):
    """How to build a backbone. Each family of networks has a subclass.

    Its fields are stored with the encoder as JSON, so that defaults can change without changing
    how an old encoder opens.

    Attributes:
        kind: Names the family in that JSON.
        needs_module: The network is the user's own code, which a run cannot store.
    """

    kind: ClassVar[str]
    needs_module: ClassVar[bool] = False

    name: str

    @property
    @abstractmethod
    def traits(self) -> BackboneTraits: ...

    @abstractmethod
    def build(self) -> nn.Module:
        """Build the network. Its weights are random, or unset if they are always loaded."""

    def for_images(self, size: int, channels: int) -> Self:
        """Fill in whatever depends on the images. A config made from a name needs this."""
        return self

    def for_weights(self, weights: Mapping[str, Tensor]) -> Self:
        """Change whatever must follow weights that were trained elsewhere."""
        return self

    def for_channels(self, channels: int) -> Self:
        """Return the config of the same published network with another number of channels."""
        raise HarmonicsError(f"{self.name} cannot take images of {channels} bands.")

    def shrunk(self, network: nn.Module, size: int) -> tuple[Self, nn.Module] | None:
        """Return a transformer that shares these weights and takes smaller images, if we can."""
        return None

    def intermediates(self, network: nn.Module, images: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the network's output, and its maps or tokens at each depth if it gives them."""
        return network(images), []

    def maps(self, network: nn.Module, images: Tensor) -> Sequence[Tensor]:
        """Return the maps or tokens that may serve as the features of patches, deepest last."""
        output, maps = self.intermediates(network, images)
        return maps or [output]

    def unpooled(
        self, network: nn.Module, images: Tensor
    ) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
        """Return the `intermediates`, and between them the map or tokens that the output pools."""
        output, maps = self.intermediates(network, images)
        return output, maps[-1] if maps and output.ndim == 2 else output, maps

    def published_statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        """Return the mean and deviation that this network's published weights expect, if any."""
        return (), ()

    @property
    def option(self) -> str:
        """The value of `backbone` in a run's config."""
        return CUSTOM if self.needs_module else self.name

    @property
    def format(self) -> int:
        """The oldest format of an encoder's file that can hold this config."""
        return 1

    def to_json(self) -> dict[str, object]:
        return {"kind": self.kind, **asdict(self)}


class NoPatchesError(HarmonicsError):
    @classmethod
    def of(cls, config: BackboneConfig) -> Self:
        return cls(
            f"{config.name} gives no features that can be placed in the image. Choose another "
            "encoder, such as facebook/dinov2-small."
        )


class FittedBackbone(nn.Module, ABC):
    """A backbone whose first weights are solved for from the training images."""

    @abstractmethod
    def fit(self, images: Tensor, views: Tensor) -> None:
        """Set those weights from some whole images and some views, both standardised."""


class Levellable(nn.Module, ABC):
    """A backbone whose last, linear layer is solved for after the last step.

    Attributes:
        levelling: The matrix from its summaries to the features, once that is solved for.
    """

    levelling: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("levelling", None)
        self.register_load_state_dict_pre_hook(_expect_levelling)

    @abstractmethod
    def summarise(self, images: Tensor) -> Tensor:
        """Return summaries (N, d), whose first columns are the features before levelling."""


def _expect_levelling(network: Levellable, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    stored, like = state.get(f"{prefix}levelling"), next(network.parameters())
    network.levelling = None if stored is None else like.new_empty(stored.shape)


def pooled(output: Tensor) -> Tensor:
    """Average a feature map (N, d, H, W) or tokens (N, T, d) to features (N, d)."""
    if output.ndim == 2:
        return output
    return output.mean((2, 3) if output.ndim == 4 else 1)


def feature_width(backbone: nn.Module, size: int, channels: int) -> int:
    """Run the backbone on images of this shape, and return the width of its features."""
    try:
        with torch.no_grad():
            output = backbone.eval()(torch.zeros(2, channels, size, size))
    except HarmonicsError:
        raise
    except (RuntimeError, AssertionError, ValueError, LookupError, TypeError) as error:
        raise UnsuitableSizeError(
            f"The backbone cannot take {size} px images of {channels} channels. Change it or "
            f"--image-size.\nIt said: {str(error).partition(chr(10))[0]}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4):
        raise HarmonicsError("The backbone must return (N, d), (N, tokens, d) or (N, d, H, W).")
    if len(output) != 2:
        raise HarmonicsError("The backbone joins a batch's images into one row. Choose another.")
    return pooled(output).shape[1]


def measure_backbone(backbone: nn.Module, size: int, channels: int) -> tuple[int, int]:
    """Return the width of the features, and the operations in one image's forward pass."""
    # The counter hooks each input that wants a gradient, and fails on a view of a learned token.
    learning = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    try:
        for parameter in learning:
            parameter.requires_grad = False
        with FlopCounterMode(display=False) as counter:
            width = feature_width(backbone, size, channels)
    finally:
        for parameter in learning:
            parameter.requires_grad = True
    return width, counter.get_total_flops() // 2
