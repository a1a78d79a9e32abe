"""From an ENCODER, which is a run or a published model, to an `Encoder`."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.formats.common import EIGHT_BIT, ReadOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import IMAGE_SIZES, Fit, require_worth_enlarging
from neural_harmonics.data.scan import require_few_skipped
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.files import PathLike, require_not_replaced
from neural_harmonics.hardware import pick_device
from neural_harmonics.logs import logger, timed
from neural_harmonics.models.backbones.base import BackboneConfig, measure_backbone
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.hub import names_a_path
from neural_harmonics.models.pretrained import published_weights, with_channels
from neural_harmonics.models.storage import EncoderState, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import CONFIG_FILE, ENCODER_FILE, is_finished, write_config
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.runs.replacing import settle

EncoderLike = PathLike | Encoder


class PublishedEncoder(Encoder):
    """A published model, prepared as its makers say. They say it only for 8-bit pictures."""

    def __init__(
        self, source: str, backbone: nn.Module, config: BackboneConfig, preprocessing: Preprocessing
    ) -> None:
        width, _ = measure_backbone(backbone, preprocessing.size, preprocessing.channels)
        super().__init__(backbone, config, [width], preprocessing)
        self._source, self.default_precision = source, "bfloat16"
        self.eval()

    @property
    def name(self) -> str:
        return self._source

    @property
    def is_published(self) -> bool:
        return True

    def for_images(self, source: Source, **reading: Any) -> Encoder:
        """Deeper values are scaled by their range in `source`, and more bands get more filters."""
        known, spec = self.preprocessing, self.preprocessing.decode_spec(**reading)
        cache = ImageCache(source, is_streaming=True)
        headers = cache.scan_headers(spec.reading)
        require_few_skipped(source, headers.unreadable)
        require_worth_enlarging(known.size, headers.side)
        has_own_bands = are_compatible(headers.channels, known.channels)
        if has_own_bands and headers.count(lambda header: header.depth).keys() == {EIGHT_BIT}:
            return self

        channels = known.channels if has_own_bands else headers.channels
        images = cache.decode_on_one_scale(replace(spec, channels=channels))
        require_few_skipped(source, images.index.skipped)
        measured = Preprocessing.measure(images, known.size)
        logger.warning(
            f"{self.name} is made for 8-bit pictures, so {source.name} is scaled by its own range. "
            "Features of another set will have another scale. probe --out keeps this one."
        )
        if has_own_bands:
            config, backbone = self.backbone_config, copy.deepcopy(self.backbone).cpu()
            measured = replace(measured, mean=known.mean, std=known.std)
        else:
            with torch.random.fork_rng(devices=[]):
                config, backbone = with_channels(self.backbone_config, self.backbone, channels)
        return PublishedEncoder(self.name, backbone, config, measured).to(self.device)


@validate_arguments
def load(
    run: PathLike,
    *,
    backbone: nn.Module | None = None,
    device: str = "auto",
    image_size: int | None = None,
    fit: Fit | None = None,
) -> Encoder:
    """Open the encoder of a run, or a published model.

    Args:
        run: A run's folder; or a timm name, a Hugging Face repository, or a folder laid out like
            one. If a run's folder has that name, it wins.
        backbone: For a run trained on your own torch module, a module of the same architecture.
            A run holds weights and no code. The module itself is left unchanged.
        device: auto, cpu, cuda, cuda:N or mps.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop or pad.
    """
    name, place = os.fspath(run), pick_device(device)
    if names_a_model(run) and backbone is None:
        return _open_published(name, image_size, fit).to(place)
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
    encoder = EncoderState.read(folder / ENCODER_FILE).build(folder, backbone)
    _refuse_resizing(encoder, image_size, fit)
    with suppress(HarmonicsError):  # A damaged checkpoint does no harm to the encoder.
        if not is_finished(folder):
            logger.warning(
                f"{folder} was stopped before its end, so its encoder is weaker than it would be. "
                "Finish it with train --resume."
            )
    return encoder.to(place)


def as_encoder(
    run: EncoderLike, device: str, image_size: int | None = None, fit: Fit | None = None
) -> Encoder:
    if isinstance(run, Encoder):
        _refuse_resizing(run, image_size, fit)
        return run
    return load(run, device=device, image_size=image_size, fit=fit)


def as_encoders(
    runs: Sequence[EncoderLike], device: str, image_size: int | None, fit: Fit | None
) -> list[Encoder]:
    """The size and the fit are for the published models. If there is none, they are the first's."""
    are_sized = [names_a_model(run) for run in runs]
    are_sized[0] |= not any(are_sized)
    return [
        as_encoder(run, device, image_size, fit) if is_sized else as_encoder(run, device)
        for run, is_sized in zip(runs, are_sized, strict=True)
    ]


def is_same_model(first: Encoder, second: Encoder) -> bool:
    return weights_digest(first) == weights_digest(second)


def names_a_model(run: EncoderLike) -> bool:
    """A mistyped path is never sent to the hub."""
    if isinstance(run, Encoder):
        return False
    path = Path(run).expanduser()
    if path.exists():
        return (path / "config.json").is_file() and not (path / ENCODER_FILE).exists()
    return isinstance(run, str) and not names_a_path(run)


def claim_run(out: PathLike, overwrite: bool, *encoders: EncoderLike | None) -> RunFolder:
    """For a run that will be made from `encoders` without training. Refuse it before the work."""
    path = Path(out).expanduser()
    require_not_replaced(path, (e.run if isinstance(e, Encoder) else e for e in encoders))
    with RunFolder(path, overwrite=overwrite, resume=None) as folder:
        folder.open()
    return folder


def start_run(folder: RunFolder, origin: Encoder) -> Path:
    about = {"backbone": origin.backbone_config.option, "image_size": origin.preprocessing.size}
    with folder.replaced(keeps_classifiers=True) as staged:
        write_config(staged / CONFIG_FILE, {"init": origin.name, **about})
    return folder.path.absolute()


def _open_published(name: str, image_size: int | None, fit: Fit | None) -> PublishedEncoder:
    if image_size is not None:
        require(image_size in IMAGE_SIZES, "image_size", image_size, str(IMAGE_SIZES))
    # Building draws initial weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]), timed(f"Opening {name}"):
        weights = published_weights(name)
        own_size, own_fit, transform = weights.resizing()
        if fit:
            transform = transform and replace(transform, crop_pct=1.0)
        elif transform is None:
            raise HarmonicsError(
                f"{name} resizes images in a way that this library cannot repeat. To use it with "
                "another way, choose --fit stretch, crop or pad."
            )
        size, channels = image_size or own_size, len(weights.mean)
        config, backbone = weights.build(size, channels)
        scale = [0.0] * channels, [255.0] * channels, [*weights.mean], [*weights.std]
        preprocessing = Preprocessing(
            size, fit or own_fit, ReadOptions(), {EIGHT_BIT: [0, 255]}, *scale, transform
        )
        return PublishedEncoder(name, backbone, config, preprocessing)


def _refuse_resizing(encoder: Encoder, image_size: int | None, fit: Fit | None) -> None:
    known = encoder.preprocessing
    if image_size not in (None, known.size) or fit not in (None, known.fit):
        raise HarmonicsError(
            f"{encoder.name} sees images at {known.size} px, by {known.fit}. --image-size and "
            "--fit are for opening a published model by its name."
        )
