"""The options of `train`. Flags, keywords, config files and help all come from this definition."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal, NamedTuple, Self

from torch import nn

from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.augment.views import Transform
from neural_harmonics.data.dataset import READING_OPTIONS
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import IMAGE_SIZES, Fit
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.methods.base import OwnMethod
from neural_harmonics.options import CUSTOM, Range

BUDGETS = ("epochs", "steps", "minutes")
# These say where and how a run executes, and may change when it is resumed.
RUNTIME_OPTIONS = frozenset(
    {"device", "compile", "cuda_graph", "checkpoint_minutes", "tensorboard"}
)
_WIDEST, _MOST_LAYERS = 16_384, 16


@dataclass(frozen=True, kw_only=True)
class TrainOptions(DataOptions, ReadOptions):
    """Options for training. Those left unset are chosen for the data and the hardware.

    Args:
        method: The method: rqmin, vicreg, simclr, barlow_twins, dcl, dclw, simsiam, byol, dino,
            wmse or spectral_contrastive.
        recipe: The paper's settings for cifar10, cifar100 or imagenet100. Other options win.
        backbone: twin, twin_deep, twin_wide, twin_large, swift, swift_deep, compact, or any timm
            model.
        init: Weights to start from: a timm or Hugging Face name, a file, or an earlier run.
        teacher: A published model or a run to distil. Its time counts in the budget.
        epochs: Train for this many passes over the images.
        steps: Train for this many steps.
        minutes: End after this long, preparation and report included.
        batch_size: Images in a step.
        image_size: Side of the square that the network sees, in pixels.
        augment: A preset: photos, overhead, microscope, radiographs, digits or text. Or a mapping
            of strengths, such as "{preset: overhead, blur: 0.5}".
        seed: Fixes the initial weights, the order of the images and their views.
        device: auto, cpu, cuda or cuda:N.
        loss: Settings of the method, such as "{gamma: 0.1}".
        loss_scale: Multiplies the gradients, which only lars is sensitive to.
        views: Views of each image in a step.
        projector: Widths of the projector's layers, such as "[2048, 2048, 2048]".
        fit: How other shapes become square: stretch, crop, pad or fold. By default stretch, or fold
            if any image is at least four times as long as it is wide.
        early_scale: Size of the views in the first 80% of the run, as a share of the image size.
        optimizer: muon, adamw or lars.
        schedule: How the learning rate falls to zero after its warm-up: linear or cosine.
        learning_rate: The optimizer's peak rate.
        weight_decay: The optimizer's weight decay.
        norm_rate: Multiplies the learning rate of norms and biases.
        projector_optimizer: With muon, what trains the projector's matrices: muon or adamw.
        orientation: Weight of a term for telling whether one more view of each image is upright,
            upside down or on its side. By default 0, except in long runs on a CPU.
        batch_norm: frozen (the default with init) keeps the backbone's statistics, and live
            updates them.
        last_blocks: With init, how many of a transformer's blocks are trained, or all for the
            whole network. The default is 2.
        teacher_size: Side of the images that a published teacher sees. By default the largest
            that the budget allows, from about 100 px up to its own.
        teacher_weight: Weight of the distillation term, beside the method's loss.
        precision: bfloat16, which is used only where the hardware has it, or float32.
        compile: Whether to use torch.compile: true or false. By default, only in long GPU runs.
        cuda_graph: On one GPU, record the step once and replay it, where the network allows that.
        checkpoint_minutes: The time between checkpoints.
        tensorboard: Also log to the run's tensorboard folder.
        stream: Decode images at each step and cache none, for data too large to cache.
    """

    method: str = "rqmin"
    recipe: str | None = None
    backbone: str | None = None
    init: str | None = None
    teacher: str | None = None
    epochs: Annotated[int | None, Range(1)] = None
    steps: Annotated[int | None, Range(1)] = None
    minutes: Annotated[float | None, Range(0, excludes_low=True)] = None
    batch_size: Annotated[int | None, Range(2)] = None
    image_size: Annotated[int | None, IMAGE_SIZES] = None
    augment: str | dict[str, Any] = "photos"
    seed: Annotated[int, Range(0, 2**63 - 1)] = 0
    device: str = "auto"
    loss: dict[str, Any] = field(default_factory=dict)
    loss_scale: Annotated[float, Range(0, excludes_low=True)] = 1.0
    views: Annotated[int | None, Range(2, 64)] = None
    projector: tuple[int, ...] | None = None
    fit: Fit | None = None
    early_scale: Annotated[float | None, Range(0.25, 1)] = None
    optimizer: Literal["muon", "adamw", "lars"] | None = None
    schedule: Literal["linear", "cosine"] = "linear"
    learning_rate: Annotated[float | None, Range(0)] = None
    weight_decay: Annotated[float | None, Range(0)] = None
    norm_rate: Annotated[float | None, Range(0)] = None
    projector_optimizer: Literal["muon", "adamw"] | None = None
    orientation: Annotated[float | None, Range(0)] = None
    batch_norm: Literal["live", "frozen"] | None = None
    last_blocks: int | Literal["all"] | None = None
    teacher_size: Annotated[int | None, IMAGE_SIZES] = None
    teacher_weight: Annotated[float | None, Range(0, excludes_low=True)] = None
    precision: Literal["bfloat16", "float32"] | None = None
    compile: bool | None = None
    cuda_graph: bool = True
    checkpoint_minutes: Annotated[float, Range(0)] = 2.0
    tensorboard: bool = False
    stream: bool = False

    def __post_init__(self) -> None:
        ReadOptions.__post_init__(self)
        super().__post_init__()  # It checks every field's range.
        if len(budgets := [name for name in BUDGETS if getattr(self, name) is not None]) > 1:
            raise HarmonicsError(f"Give one budget, not {' and '.join(budgets)}.")
        if isinstance(blocks := self.last_blocks, int):
            require(blocks >= 1, "last_blocks", blocks, "1 or more, or all")
        if widths := self.projector:
            fits = 1 <= min(widths) <= max(widths) <= _WIDEST and len(widths) <= _MOST_LAYERS
            limits = f"up to {_MOST_LAYERS} widths of 1 or more, and at most {_WIDEST:,}"
            require(fits, "projector", list(widths), limits)
        self.strengths()  # It refuses a bad augmentation.
        if self.orientation and not self.keeps_upright:
            raise HarmonicsError(
                "--orientation needs views that stay upright. Set it to 0, or choose a preset "
                "of --augment that does not turn images over, such as photos."
            )

    @property
    def keeps_upright(self) -> bool:
        return self.augment != CUSTOM and resolve_augmentation(self.augment).keeps_upright

    def strengths(self) -> dict[str, float] | str:
        """Spell out the augmentation as a run stores it, with a value for every strength."""
        return CUSTOM if self.augment == CUSTOM else asdict(resolve_augmentation(self.augment))

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**{each.name: getattr(self, each.name) for each in fields(ReadOptions)})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The values must have been converted already, as `gather_options` does."""
        return cls(**values)

    def to_dict(self) -> dict[str, object]:
        """The options of reading are rarely changed, so config.yaml has them last."""
        values = asdict(self)
        return {name: values[name] for name in values if name not in READING_OPTIONS} | values


class CustomParts(NamedTuple):
    """A user's own code. A run stores no code, so the options hold only the word "custom"."""

    method: OwnMethod | None = None
    backbone: nn.Module | None = None
    transform: Transform | None = None
