"""How much each patch of an image adds to a score, by the gradient through the later blocks."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.models.backbones.base import NoPatchesError
from neural_harmonics.models.backbones.patches import grid_of, plain_and_marked, require_mark
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.state_dicts import sharing_weights

# Earlier patches give a noisy and costly gradient, and later ones know too much of the whole image.
_DEPTH = 5 / 6
# In patches. A spot between two of them is then hotter than a lone one that is as hot as either.
_SMOOTHING = 0.6


class Attribution:
    """HiResCAM, with each patch taken against the image's mean patch.

    It refuses a network whose patches cannot be placed in the image.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._config = encoder, encoder.backbone_config
        self._network = sharing_weights(encoder.summariser([])).requires_grad_(False).eval()
        self._levelling = encoder.levelling()
        self._inputs: list[Tensor] = []
        if blocks := _blocks(self._network):
            blocks[int(_DEPTH * len(blocks))].register_forward_pre_hook(self._watch)
        how = encoder.preprocessing
        with torch.no_grad():
            self._network(plain_and_marked(how.channels, how.size).to(encoder.device))
        if len(self._inputs) != 1:
            raise NoPatchesError.of(self._config)
        require_mark(grid_of(self._inputs.pop(), self._config), self._config)

    @torch.enable_grad()
    def __call__(
        self, pixels: Pixels, slopes_for: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """An image's score is its features times its row of `slopes_for(features)`.

        Gives the summaries, as a runtime would, and the heat (N, side, side).
        """
        encoder, levelling = self._encoder, self._levelling
        images = encoder.standardise(encoder.resize(encoder.to_unit(torch.from_numpy(pixels))))
        summaries, inputs = self._network(images), self._inputs.pop()
        features = summaries if levelling is None else summaries @ summaries.new_tensor(levelling)
        slopes = features.new_tensor(slopes_for(features.detach().cpu().numpy()))
        (gradient,) = torch.autograd.grad((features * slopes).sum(), inputs)
        patches, gradient = (grid_of(each, self._config) for each in (inputs.detach(), gradient))
        heat = (gradient * (patches - patches.mean((1, 2), keepdim=True))).sum(3)
        smooth = gaussian_filter(heat.cpu().numpy(), (0, _SMOOTHING, _SMOOTHING))
        return summaries.detach().cpu().numpy(), smooth

    def _watch(self, _: nn.Module, given: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if not (given and isinstance(given[0], Tensor)):
            return None
        # The tensor itself is watched, since it may also be a map that the features are made from.
        self._inputs.append(given[0].requires_grad_())
        return given[0].clone(), *given[1:]  # The block may change its input in place.


def _blocks(network: nn.Module) -> list[nn.Module]:
    """The modules of the repeated kind that holds the most weights, or of two such, the smaller."""
    kinds = defaultdict[type, list[nn.Module]](list)
    for module in network.modules():
        if any(True for _ in module.children()) and not isinstance(module, nn.ModuleList):
            kinds[type(module)].append(module)

    def rank(modules: list[nn.Module]) -> tuple[int, int]:
        return sum(each.numel() for each in nn.ModuleList(modules).parameters()), len(modules)

    return max((each for each in kinds.values() if len(each) > 1), key=rank, default=[])
