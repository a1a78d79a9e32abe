"""From an ENCODER, which is a run or a published model, to an `Encoder`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from neural_harmonics.data.resizing import Fit
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.runtime import Precision
from neural_harmonics.files import PathLike
from neural_harmonics.hardware import has_bfloat16, pick_device
from neural_harmonics.logs import logger
from neural_harmonics.models.backbones.positions import holds_positions
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.hub import names_a_path
from neural_harmonics.models.published import open_published
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import ENCODER_FILE, is_finished
from neural_harmonics.runs.replacing import settle

EncoderLike = PathLike | Encoder


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """Options for opening an encoder, which every command that runs one takes.

    Args:
        device: auto, cpu, cuda, cuda:N or mps.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square: stretch, crop, pad or fold. By default
            embed does as its makers do, and everything else keeps the whole image.
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.
    """

    device: str = "auto"
    image_size: int | None = None
    fit: Fit | None = None
    precision: Precision | None = None


@validate_arguments
def load(
    run: PathLike,
    *,
    backbone: nn.Module | None = None,
    device: str = "auto",
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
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
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.
    """
    name, place = os.fspath(run), pick_device(device)
    if names_a_model(run) and backbone is None:
        return _in_precision(open_published(name, image_size, fit).to(place), precision)
    if not (folder := Path(run).expanduser()).exists():
        raise HarmonicsError(
            f"{folder} is not a finished run or a model's folder: it does not exist."
        )
    if folder.is_file():
        raise HarmonicsError(
            f"{folder} is a file, where a run's folder or a published model is needed. "
            "To measure or rank files of embeddings, use diagnose."
        )
    settle(folder)
    stored = EncoderState.read(folder / ENCODER_FILE).build(folder, backbone)
    encoder = _as_stated(stored, image_size, fit)
    with suppress(HarmonicsError):  # A damaged checkpoint does no harm to the encoder.
        if not is_finished(folder):
            logger.warning(
                f"{folder} was stopped before its end, so its encoder is weaker than it would be. "
                "Finish it with train --resume."
            )
    return _in_precision(encoder.to(place), precision)


def as_encoders(runs: Sequence[EncoderLike], options: EncoderOptions) -> list[Encoder]:
    """The size and the fit are for the published models. If there is none, they are the first's."""
    are_sized = [names_a_model(run) for run in runs]
    are_sized[0] |= not any(are_sized)
    encoders = []
    for run, is_sized in zip(runs, are_sized, strict=True):
        size, fit = (options.image_size, options.fit) if is_sized else (None, None)
        if isinstance(run, Encoder):
            encoder = _as_stated(run, size, fit)
        else:
            encoder = load(run, device=options.device, image_size=size, fit=fit)
        encoders.append(_in_precision(encoder, options.precision))
    return encoders


def is_same_model(first: Encoder, second: Encoder) -> bool:
    """At any sizes, so the position embeddings are not compared."""
    ours, theirs = (each.backbone.state_dict() for each in (first, second))
    return ours.keys() == theirs.keys() and all(
        holds_positions(name) or ours[name].cpu().equal(theirs[name].cpu()) for name in ours
    )


def names_a_model(run: EncoderLike) -> bool:
    """A mistyped path is never sent to the hub."""
    if isinstance(run, Encoder):
        return False
    path = Path(run).expanduser()
    if path.exists():
        return (path / "config.json").is_file() and not (path / ENCODER_FILE).exists()
    return isinstance(run, str) and not names_a_path(run)


def _in_precision(encoder: Encoder, precision: Precision | None) -> Encoder:
    if precision == "bfloat16" and not has_bfloat16(encoder.device):
        logger.warning("This hardware has no bfloat16, so the features are in float32.")
    return encoder.with_precision(precision) if precision else encoder


def _as_stated(encoder: Encoder, image_size: int | None, fit: Fit | None) -> Encoder:
    """An encoder that exists cannot be resized. A user who states its own fit keeps that."""
    known = encoder.preprocessing
    if image_size not in (None, known.size) or fit not in (None, known.fit):
        raise HarmonicsError(
            f"{encoder.name} sees images at {known.size} px, by {known.fit}. --image-size and "
            "--fit are for opening a published model by its name."
        )
    if fit and known.transform:
        return encoder.with_preprocessing(replace(known, is_fit_given=True))
    return encoder
