"""From an ENCODER, which is a run or a published model, to something that embeds images."""

import ctypes
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from neural_harmonics.data.resizing import IMAGE_SIZES, Fit
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.runtime import Library, Precision
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.base import AnyEncoder, BaseEncoder
from neural_harmonics.models.lazy import LazyEncoder, LazyPublished
from neural_harmonics.runs.files import ENCODER_FILE, is_finished
from neural_harmonics.runs.replacing import settle

EncoderLike = PathLike | BaseEncoder

DEFAULT_ENCODER = "facebook/dinov2-small"

_GPU_DRIVERS = ("libcuda.so.1", "nvcuda.dll")
_AMD_GPUS = Path("/dev/kfd")


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """Options for opening an encoder, which every command that runs one takes.

    Args:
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

    device: str = "auto"
    image_size: int | None = None
    fit: Fit | None = None
    precision: Precision | None = None
    runtime: Library = "auto"

    def __post_init__(self) -> None:
        if (size := self.image_size) is not None:
            require(size in IMAGE_SIZES, "image_size", size, str(IMAGE_SIZES))
        is_possible = (self.precision, self.runtime) != ("int8", "torch")
        require(is_possible, "runtime", self.runtime, "auto or openvino with int8")


def default_unless(encoder: EncoderLike | None) -> EncoderLike:
    if encoder is not None:
        return encoder
    logger.info(
        f"No encoder was named, so it is {DEFAULT_ENCODER}, which is downloaded once (88 MB)."
    )
    return DEFAULT_ENCODER


def open_encoder(run: EncoderLike, options: EncoderOptions) -> BaseEncoder:
    """On a CPU, the network is not loaded until it is needed."""
    if isinstance(run, BaseEncoder):
        return as_stated(run, options)
    if _is_for_a_cpu(options.device):
        if names_a_model(run):
            name, size = os.fspath(run), options.image_size
            return as_stated(LazyPublished(name, size, options.fit), options)
        if ((folder := run_folder(run)) / ENCODER_FILE).is_file():
            encoder = LazyEncoder.of_run(folder)
            warn_if_unfinished(folder)
            return as_stated(encoder, options)
    from neural_harmonics.models.loading import as_encoders

    return as_encoders([run], options)[0]


def names_a_model(run: EncoderLike) -> bool:
    """A mistyped path is never sent to the hub."""
    if isinstance(run, BaseEncoder):
        return False
    path = Path(run).expanduser()
    if path.exists():
        return (path / "config.json").is_file() and not (path / ENCODER_FILE).exists()
    return isinstance(run, str) and not names_a_path(run)


def names_a_path(name: str) -> bool:
    """A repository's name is owner/model, so nothing else with a slash is sent to the hub."""
    if ":" in name:
        return False
    name = name.partition("@")[0]  # A revision may have slashes, as in refs/pr/1.
    return (
        name.startswith((".", "~", "/"))
        or name.count("/") > 1
        or ("/" in name and Path(name).parent.is_dir())
    )


def run_folder(run: PathLike) -> Path:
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
    return folder


def warn_if_unfinished(folder: Path) -> None:
    with suppress(HarmonicsError):  # A damaged checkpoint does no harm to the encoder.
        if not is_finished(folder):
            logger.warning(
                f"{folder} was stopped before its end, so its encoder is weaker than it would be. "
                "Finish it with train --resume."
            )


def as_stated(encoder: AnyEncoder, options: EncoderOptions) -> AnyEncoder:
    """An encoder that exists cannot be resized. A user who states its own fit keeps that."""
    known, is_on_cpu = encoder.preprocessing, encoder.device_type == "cpu"
    if options.image_size not in (None, known.size) or options.fit not in (None, known.fit):
        raise HarmonicsError(
            f"{encoder.name} sees images at {known.size} px, by {known.fit}. --image-size and "
            "--fit are for opening a published model by its name."
        )
    if options.fit and known.transform:
        encoder = encoder.with_preprocessing(replace(known, is_fit_given=True))
    if not is_on_cpu and (options.runtime == "openvino" or options.precision == "int8"):
        raise HarmonicsError(
            "OpenVINO and int8 are for a CPU. Add --device cpu, or leave them out."
        )
    if options.image_size:
        encoder = encoder.with_arithmetic(is_size_stated=True)
    if options.runtime != "auto":
        encoder = encoder.with_arithmetic(library=options.runtime)
    if not options.precision:
        return encoder
    if options.precision == "bfloat16" and not encoder.has_bfloat16:
        logger.warning("This hardware has no bfloat16, so the features are in float32.")
    return encoder.with_arithmetic(
        precision=options.precision, is_precision_stated=True, is_checked=False
    )


def _is_for_a_cpu(device: str) -> bool:
    """Only torch can say whether it would use a GPU, so it is asked wherever there may be one."""
    if device != "auto" or not ("torch" in sys.modules or _has_a_gpu_driver()):
        return device in ("auto", "cpu")
    from neural_harmonics.hardware import pick_device

    return pick_device(device).type == "cpu"


def _has_a_gpu_driver() -> bool:
    for name in _GPU_DRIVERS:
        with suppress(OSError):
            return bool(ctypes.CDLL(name))
    return _AMD_GPUS.exists()
