"""What the trainer asks of a method. docs/extending.md shows how to write one."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, get_args

import torch
from torch import Tensor, nn

from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.hardware import fork_rng
from neural_harmonics.logs import logger
from neural_harmonics.losses.terms import LOSS_TERM, Terms, evaluate
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.options import keywords, validate

# Each has shape (a, B, …): a views of B images. The keys are arguments of the loss function.
Outputs = dict[str, Tensor]
LossFunction = Callable[..., Tensor | Terms]

_HIDDEN_WIDTH = _WIDEST_OUTPUT = 512


def _undefined(*_: Tensor, **__: Tensor) -> Tensor:
    raise HarmonicsError("A method needs a loss_function, or else its own loss(self, outputs).")


class Method(nn.Module):
    """A loss function, with the heads, state and defaults that go with it.

    The trainer calls `setup` once. In each step it makes the views that `view_sizes` asks for, and
    calls `forward`, `loss`, the optimizers and `after_step`.

    Submodules, parameters and buffers are a method's state. They move to the device, are saved in
    checkpoints, and are restored after a step that is not finite, so change them only in place.
    Parameters that require a gradient are trained along with the projector.

    The settings that users give with `--loss` are the keywords that have a default, of `__init__`
    and of `loss_function`.

    Attributes:
        loss_function: What `loss` calls by default, with the outputs and the settings.
        default_views: Views of each image in a step.
        encoder: The `Encoder` that is trained, once `setup` has been called.
    """

    loss_function: ClassVar[LossFunction] = _undefined
    default_views: ClassVar[int] = 2

    # The attributes from here on are no part of the public surface, except for `encoder`.

    # The value of `--method`.
    name: ClassVar[str]
    # Whether `forward` and `loss` launch the same kernels in every step and read no number that
    # changes, so that a GPU may record one step and replay it.
    supports_cuda_graph: ClassVar[bool] = False
    # Options of `train` that this method changes in the "paper" and "small" recipes.
    recipes: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    # The share of Muon's usual rate that it takes by default, from random weights.
    muon_rate_share: ClassVar[float] = 1.0
    # Whether it is known to gain from a backbone's `norm_rate`, `projector_optimizer` and so on.
    takes_quick_heads: ClassVar[bool] = False
    # The side of the smallest images that the backbone gets, as a share of a view's.
    smallest_scale = 1.0
    # Every setting, as the run's config stores it.
    settings: dict[str, object]
    encoder: Encoder

    def __init__(self, **loss_settings: Any) -> None:
        super().__init__()
        self.loss_settings = loss_settings

    def setup(self, encoder: Encoder) -> None:
        """Build any heads and state. The encoder is calibrated, and in training mode."""
        self.encoder = encoder

    def view_sizes(self, views: int, size: int) -> list[tuple[int, int]]:
        """Return the number of views and their size, for each group that `forward` gets."""
        return [(views, size)]

    def forward(self, views: list[Tensor]) -> Outputs:
        """Run the networks on this process's images. Each group is (a, B, C, H, W), in [0, 1]."""
        return {"views": project(self.encoder, views)}

    def loss(self, outputs: Outputs) -> Terms:
        """Return the total and its terms. `outputs` are in float32, and hold the whole batch."""
        return self._evaluate(**outputs)

    def after_step(self, progress: float) -> None:
        """Update the state, without gradients. `progress` runs from 0 to 1 over the run."""

    def default_projector(self, backbone: BackboneTraits, batch_size: int) -> tuple[int, ...]:
        # Outputs far wider than the batch cannot be decorrelated, and collapse would score better.
        return backbone.projector_width, _HIDDEN_WIDTH, min(_WIDEST_OUTPUT, 4 * batch_size)

    def rehearse(self, encoder: Encoder, views: int, batch_size: int) -> None:
        """Try a copy of the method, so that it fails, if it will, before any file is touched.

        Two images give the shapes of the outputs, and the loss gets random ones for a whole batch.
        """
        how, device = encoder.preprocessing, encoder.device
        with fork_rng(device):
            trial = copy.deepcopy(self)
            trial.setup(copy.deepcopy(encoder).train())
            if not hasattr(trial, "encoder"):
                raise HarmonicsError("A method's setup must call super().setup(encoder).")
            shapes = [
                (n, 2, how.channels, side, side) for n, side in self.view_sizes(views, how.size)
            ]
            with torch.no_grad():
                outputs = trial.to(device)([torch.rand(shape, device=device) for shape in shapes])
                trial.after_step(0.0)
            for name, x in outputs.items():
                if x.shape[1:2] != (2,):
                    raise HarmonicsError(
                        f'Given 2 images, forward returned "{name}" of shape {tuple(x.shape)}. '
                        "Each output must be (views, images, …)."
                    )
            terms = trial.loss(
                {
                    name: torch.randn(len(x), batch_size, *x.shape[2:], device=device)
                    for name, x in outputs.items()
                }
            )
        shape = tuple(terms["loss"].shape)
        require(shape == (), "The shape of the loss", shape, "(), a scalar")
        if LOSS_TERM in terms:
            logger.warning(
                'All of a loss\'s terms are summed, and the one named "loss" is logged as '
                f"{LOSS_TERM}. If that one is their total, leave it out."
            )

    @classmethod
    def default_settings(cls, backbone: BackboneTraits) -> dict[str, object]:
        return {name: p.default for name, p in cls._setting_parameters().items()}

    @classmethod
    def implied_settings(cls, settings: Mapping[str, object]) -> dict[str, object]:
        """Return the defaults that depend on other settings. They fill those that are None."""
        return {}

    @classmethod
    def create(cls, given: Mapping[str, object], backbone: BackboneTraits) -> Self:
        """Check the settings that a user has `given`, and resolve the others."""
        checked = validate(cls._setting_parameters(), given, f"{cls.name} setting")
        settings = cls.with_implied(cls.default_settings(backbone) | checked)
        method = cls(**settings)
        method.settings = settings
        method._check_settings()
        return method

    @classmethod
    def with_implied(cls, settings: Mapping[str, object]) -> dict[str, object]:
        implied = cls.implied_settings(settings)
        return {name: implied.get(name) if v is None else v for name, v in settings.items()}

    def recast(self, subclass: type["Method"]) -> "Method":
        """Return a method of the `subclass` with the same settings, which is not yet set up."""
        method = subclass(**self.settings)
        method.settings = self.settings
        return method

    def own_state(self) -> dict[str, Tensor]:
        """Return the state dict without the encoder's part, which is stored apart."""
        return {k: v for k, v in self.state_dict().items() if not k.startswith("encoder.")}

    def load_own_state(self, state: Mapping[str, Tensor]) -> None:
        self.load_state_dict({**self.encoder.state_dict(prefix="encoder."), **state})

    @classmethod
    def _setting_parameters(cls) -> dict[str, inspect.Parameter]:
        of_loss = keywords(cls.loss_function).items()
        # A keyword that takes a tensor is one of the outputs.
        return {n: p for n, p in of_loss if Tensor not in get_args(p.annotation)} | keywords(cls)

    def _check_settings(self) -> None:
        """A loss that needs only views can refuse a bad value now, before any image is decoded."""
        function = type(self).loss_function
        if len(inspect.signature(function).parameters) == len(keywords(function)) + 1:
            self._evaluate(torch.eye(2)[..., None])

    def _evaluate(self, views: Tensor, **others: Tensor) -> Terms:
        return evaluate(type(self).loss_function, views, **others, **self.loss_settings)


# What a user may give in place of a method's name.
OwnMethod = LossFunction | type[Method]


def project(encoder: Encoder, views: list[Tensor]) -> Tensor:
    """Return the projector's outputs (a, B, d) for all the groups of views, in order."""
    outputs = [encoder(x.flatten(0, 1), "projector").unflatten(0, x.shape[:2]) for x in views]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
