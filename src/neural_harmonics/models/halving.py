"""The same transformer at half its size, where it is about four times as fast."""

import math
from dataclasses import replace

import torch

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.backbones.base import feature_width
from neural_harmonics.models.backbones.levelled import LevelledNet, Summariser, choose_taps
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.runtime import graph_of, reduced_size


@torch.no_grad()
def halved(encoder: Encoder) -> Encoder | None:
    """An encoder whose features are the summaries of shrunk images, laid out as `encoder`'s are.

    It is only for jobs that run in int8, at a size that the user left to us.
    """
    how, arithmetic = encoder.preprocessing, encoder.arithmetic
    size = encoder.patch * math.ceil(how.size / 2 / encoder.patch)
    if arithmetic.precision != "int8" or arithmetic.is_size_stated or size < reduced_size(encoder):
        return None
    whole = encoder.summariser(encoder.taps())
    with torch.random.fork_rng(devices=[]):
        if not (shrunk := whole.config.shrunk(whole.network, size)):
            return None
        config, network = shrunk[0], shrunk[1].eval()
        try:
            feature_width(network, size, how.channels)
        except HarmonicsError:
            return None
    trial = torch.linspace(-1, 1, how.channels * size**2).view(1, -1, size, size)
    summariser = Summariser(network, config, whole.taps or choose_taps(network, config, trial))
    unchanged = LevelledNet(summariser, torch.eye(summariser(trial).shape[1])).eval()
    small = encoder.with_backbone(unchanged, unchanged.backbone_config())
    small = small.with_preprocessing(replace(how, size=size))
    graph = graph_of(small)
    return small if graph and graph.is_int8 else None
