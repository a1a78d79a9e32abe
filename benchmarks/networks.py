"""Ordinary networks, for benchmarks that give us and a peer the same work."""

import torch
from judging import SIZE
from torch import nn

from neural_harmonics.hardware import has_bfloat16
from neural_harmonics.models.backbones import backbone_config

# Each layer's width, kernel and stride.
NETWORKS = {
    "five-layer": [(32, 2, 2), (64, 3, 2), (64, 3, 1), (128, 3, 2), (256, 3, 1)],
    "wide": [(48, 4, 2), (96, 3, 2), (192, 3, 2), (256, 3, 1), (512, 1, 1)],
}


def plain_backbone(network: str) -> nn.Module:
    if network not in NETWORKS:
        return backbone_config(network).for_images(SIZE, 3).build()
    layers, before = [], 3
    for width, kernel, stride in NETWORKS[network]:
        convolution = nn.Conv2d(before, width, kernel, stride, (kernel - 1) // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        before = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
