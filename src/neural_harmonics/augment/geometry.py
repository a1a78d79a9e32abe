"""Moving pixels. Cropping, resizing, flipping and blurring are each linear along one axis, so
together they cost one matrix for the rows of a view and one for its columns.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.augment.parameters import ViewParameters
from neural_harmonics.augment.presets import Augmentation


def reframe(images: Tensor, drawn: ViewParameters, strength: Augmentation, size: int) -> Tensor:
    """Crop, flip, turn and blur images (B, C, H, W) into views (a, B, C, size, size)."""
    # A quarter turn is a transposition after flips.
    flip_rows = (drawn.vertical_flip > 0) ^ (drawn.turns >= 2)
    flip_columns = (drawn.horizontal_flip > 0) ^ ((drawn.turns == 1) | (drawn.turns == 2))
    resampling = partial(_resampling, size=size, is_cubic=strength.bicubic)
    rows = resampling(drawn.top, drawn.height, flip_rows, images.shape[-2])
    columns = resampling(drawn.left, drawn.width, flip_columns, images.shape[-1])
    if strength.blur:
        blur = _blurring(drawn.blur_sigma, blur_radius(strength, size), size)
        rows, columns = blur @ rows, blur @ columns

    narrowed = torch.einsum("bchw,abxw->abchx", images, columns)
    views = rows[:, :, None] @ narrowed
    if strength.bicubic:
        views = views.clamp_(0, 1)  # The filter overshoots at edges.
    if strength.quarter_turns:
        views = torch.where(drawn.turns[..., None, None, None] % 2 == 1, views.mT, views)
    return views


def warp(views: Tensor, drawn: ViewParameters) -> Tensor:
    """Shear, rotate clockwise, zoom and shift views (a, B, C, H, W), repeating their edges."""
    cos, sin, slant = drawn.rotation.cos(), drawn.rotation.sin(), drawn.shear.tan()
    # The sampling grid needs the inverse map, in coordinates that run from −1 to 1.
    inverse = torch.stack([cos - slant * sin, sin + slant * cos, -sin, cos], -1)
    inverse = (inverse / drawn.zoom[..., None]).view(-1, 2, 2)
    shift = 2 * torch.stack([drawn.shift_x, drawn.shift_y], -1).view(-1, 2, 1)
    flat = views.flatten(0, 1)
    affine = torch.cat([inverse, -inverse @ shift], -1)
    grid = functional.affine_grid(affine, list(flat.shape), align_corners=False)
    warped = functional.grid_sample(flat, grid, padding_mode="border", align_corners=False)
    return warped.view(views.shape)


def blur_radius(strength: Augmentation, size: int) -> int:
    """Return three standard deviations, or as far as one reflection at the edge reaches."""
    return min(math.ceil(3 * strength.blur_sigma), size - 1)


def _resampling(
    start: Tensor, length: Tensor, flip: Tensor, source: int, size: int, is_cubic: bool
) -> Tensor:
    """Return the weights (..., size, source) of a filter that widens when it shrinks the image."""
    start, length = start[..., None, None] * source, length[..., None, None] * source
    pixels = torch.arange(source, device=start.device) + 0.5
    along = (torch.arange(size, device=start.device)[:, None] + 0.5) / size
    centres = start + length * torch.where(flip[..., None, None], 1 - along, along)
    reach = (length / size).clamp_min(1)
    # The margin keeps rounding from admitting a pixel that only touches the crop's edge.
    inside = (pixels - start - length / 2).abs() < length / 2 + 0.499
    distances = (pixels - centres).abs_()
    weights = (_cubic(distances / reach) if is_cubic else (reach - distances).relu_()).mul_(inside)
    return weights.div_(weights.sum(-1, keepdim=True))


def _cubic(x: Tensor) -> Tensor:
    """Keys' kernel with a = −1/2, as in Pillow."""
    far = -0.5 * (x - 1) * (x.clamp_max(2) - 2).square()
    return torch.where(x < 1, (1.5 * x - 2.5) * x.square() + 1, far)


def _blurring(sigma: Tensor, radius: int, size: int) -> Tensor:
    """Return a Gaussian's weights (..., size, size), reflected at the edges. σ may be 0."""
    offsets = torch.arange(-radius, radius + 1, device=sigma.device)
    kernel = (-0.5 * (offsets / sigma[..., None].clamp_min(1e-3)).square()).softmax(-1)
    pixels = torch.arange(size, device=sigma.device)
    reflected = size - 1 - (size - 1 - (pixels + offsets[:, None]).abs()).abs()
    taps = (reflected[..., None] == pixels).to(kernel.dtype)
    return torch.tensordot(kernel, taps, dims=1)
