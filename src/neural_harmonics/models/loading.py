"""From an ENCODER to an `Encoder`, with its network."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace

from torch import nn

from neural_harmonics.data.resizing import Fit
from neural_harmonics.features.runtime import Library, Precision
from neural_harmonics.files import PathLike
from neural_harmonics.hardware import pick_device
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import (
    EncoderLike,
    EncoderOptions,
    as_stated,
    names_a_model,
    run_folder,
    warn_if_unfinished,
)
from neural_harmonics.models.published_encoder import open_published
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import ENCODER_FILE


@validate_arguments
def load(
    run: PathLike,
    *,
    backbone: nn.Module | None = None,
    device: str = "auto",
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    runtime: Library = "auto",
) -> Encoder:
    """Open the encoder of a run, or a published model.

    Args:
        run: A run's folder; or a timm name, a Hugging Face repository, or a folder laid out like
            one. If a run's folder has that name, it wins.
        backbone: For a run trained on your own torch module, a module of the same architecture.
            A run holds weights and no code. The module itself is left unchanged.
        device: auto, cpu, cuda, cuda:N or mps.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square: stretch, crop, pad or fold. By default
            embed does as its makers do, and everything else keeps the whole image.
        precision: float32; bfloat16, where the hardware has it and the features agree; or int8, for
            a transformer on a CPU. By default a trained run has float32, and a published or adapted
            model bfloat16, which commands other than embed and rank lower to int8 where that
            changes little.
        runtime: What runs the network on a CPU: openvino, torch, or auto, which takes OpenVINO
            where it agrees with torch and would end sooner.
    """
    options = EncoderOptions(image_size=image_size, fit=fit, precision=precision, runtime=runtime)
    place = pick_device(device)
    if names_a_model(run) and backbone is None:
        encoder: Encoder = open_published(os.fspath(run), image_size, fit)
    else:
        folder = run_folder(run)
        encoder = EncoderState.read(folder / ENCODER_FILE).build(folder, backbone)
        warn_if_unfinished(folder)
    return as_stated(encoder.to(place), options)


def as_encoders(runs: Sequence[EncoderLike], options: EncoderOptions) -> list[Encoder]:
    """The size and the fit are for the published models. If there is none, they are the first's."""
    are_sized = [names_a_model(run) for run in runs]
    are_sized[0] |= not any(are_sized)
    encoders = []
    for run, is_sized in zip(runs, are_sized, strict=True):
        own = options if is_sized else replace(options, image_size=None, fit=None)
        encoders.append(
            as_stated(run.loaded(), own)
            if isinstance(run, BaseEncoder)
            else load(run, **asdict(own))
        )
    return encoders
