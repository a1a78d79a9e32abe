"""The order in memory of a convolution's filters and input."""

import torch
from torch import Tensor, nn


def lay_out_for_speed(layer: nn.Conv2d, image_channels: int) -> None:
    """Put the channels last, unless torch cannot train the layer that way."""
    # On a CPU, the gradient of a strided 1 × 1 convolution of so few channels crashes the process
    # if they are last (torch 2.14). FastViT and MobileOne begin with one.
    is_pointwise = layer.kernel_size == (1, 1) and layer.stride != (1, 1)
    if not (is_pointwise and layer.in_channels == image_channels):
        layer.to(memory_format=torch.channels_last)
    elif _channels_first not in layer._forward_pre_hooks.values():
        layer.register_forward_pre_hook(_channels_first)


def _channels_first(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()
