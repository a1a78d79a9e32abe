"""First filters from the data's own patches, as in the sparse manifold transform's dictionary.

Each filter answers to one sampled patch and ignores the others. The patches themselves, which
resemble each other, are a worse start than noise.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCHES_PER_FILTER = 2
# The ridge is a share of a patch's mean square. The gain multiplies the random filters' length.
_RIDGE, _GAIN = 0.1, 2.0
# A trace of the random filters remains, which keeps them apart if the images are blank or alike.
_RANDOM_SHARE = 0.05


@torch.no_grad()
def fit_filters(layer: nn.Conv2d, maps: Tensor) -> None:
    """Set the filters to the dual basis of patches of `maps`, as far as there are enough."""
    patches = _sample_patches(maps, layer.kernel_size[0], _PATCHES_PER_FILTER * layer.out_channels)
    patches = patches - patches.mean(0)
    gram = patches @ patches.T
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    duals = torch.linalg.solve(gram, patches)[: len(patches) // _PATCHES_PER_FILTER]
    filters = layer.weight[: len(duals)]
    lengths = _GAIN * filters.flatten(1).norm(dim=1, keepdim=True)
    filters.mul_(_RANDOM_SHARE).add_((lengths * functional.normalize(duals)).view(filters.shape))


def _sample_patches(maps: Tensor, kernel: int, count: int) -> Tensor:
    windows = functional.pad(maps, [kernel // 2] * 4).unfold(2, kernel, 1).unfold(3, kernel, 1)
    places = (len(maps), *maps.shape[2:])
    order = torch.randperm(maps[:, 0].numel(), generator=torch.Generator().manual_seed(0))
    image, row, column = torch.unravel_index(order[:count], places)
    return windows[image, :, row, column].flatten(1)
