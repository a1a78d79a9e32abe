"""Train your own backbone, with your own loss and your own augmentation."""

import tempfile

import torch
from sklearn.datasets import load_digits
from torch import nn

import neural_harmonics as nh


def agree_and_decorrelate(views, *, weight=1.0):
    first, second = (views - views.mean(1, keepdim=True)) / (views.std(1, keepdim=True) + 1e-4)
    correlations = first.T @ first / len(first)
    return {
        "agreement": (first - second).square().mean(),
        "correlation": weight * correlations.triu(1).square().sum() / len(correlations),
    }


def add_noise(images):
    return (images + 0.2 * torch.randn_like(images)).clamp(0, 1)


network = nn.Sequential(nn.Flatten(), nn.Linear(8 * 8, 128), nn.ReLU())
images = load_digits().images

with tempfile.TemporaryDirectory() as run:
    nh.train(
        images,
        run,
        backbone=network,
        method=agree_and_decorrelate,
        loss={"weight": 0.5},
        augment=add_noise,
        image_size=8,
        projector=[32],
        steps=100,
    )
    print(nh.load(run, backbone=network).embed(images[:3]).shape)
