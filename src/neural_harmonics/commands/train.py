"""`harmonics train`."""

import os
from pathlib import Path
from typing import Annotated, Any

from torch import nn

from neural_harmonics.augment.views import Transform
from neural_harmonics.clock import start_time
from neural_harmonics.data.dataset import Data, Dataset
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike
from neural_harmonics.methods import find_method
from neural_harmonics.methods.base import LossFunction, Method
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.options import CUSTOM
from neural_harmonics.training.config.merging import gather_options
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.running import run_training


def train(
    data: Data,
    out: PathLike | None = None,
    *,
    method: str | LossFunction | type[Method] | None = None,
    backbone: str | nn.Module | None = None,
    augment: str | dict[str, object] | Transform | None = None,
    init: PathLike | None = None,
    teacher: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Annotated[Any, TrainOptions],
) -> Encoder:
    """Train an encoder on unlabelled images.

    Options left unset are chosen for the data and the hardware, and printed. Labels, if there are
    any, serve only to watch the run. Under torchrun, every process makes the same call.

    Args:
        data: A folder of images, a table of paths, a zip, tar, .npy, .npz, HDF5 or Parquet file,
            or cifar10, cifar100 or fashion-mnist. From Python, also a `Dataset`, or anything that
            one takes.
        out: The run's folder, for the encoder and its report. From Python it may be left out, and
            no run is then stored.
        method: A method's name, a subclass of `Method`, or a function from views (a, B, d) to a
            scalar or to named terms.
        backbone: The name of one of our networks or of a timm model, or a torch module to copy.
        augment: A preset's name, a mapping of strengths, or a function from a batch of images
            (B, C, H, W) in [0, 1] to one random view of each.
        init: Weights to start from: a timm or Hugging Face name, a file, or an earlier run.
        teacher: A published model or a run to distil. Its time counts in the budget.
        config: A YAML file of options. Those given directly win over it.
        resume: Continue the run in `out`, if there is one. A finished run is left as it is.
        overwrite: Replace a run that `out` already holds, once the new one has an encoder.
        **options: Any other option of `harmonics train --help`, such as `minutes=10`.

    Returns:
        The trained encoder, in evaluation mode.

    Raises:
        HarmonicsError: For bad input, and `out` is then as it was. Also if training diverges or
            runs out of memory or disk, and the last good checkpoint is then kept.
        KeyboardInterrupt: After the checkpoint that Ctrl-C asks for.
        SystemExit: After the checkpoint that SIGTERM asks for.
    """
    started, run = start_time(), None if out is None else Path(out).expanduser()
    custom = CustomParts(
        method=method if callable(method) else None,
        backbone=backbone if isinstance(backbone, nn.Module) else None,
        transform=augment if callable(augment) else None,
    )
    named = {
        "backbone": backbone if custom.backbone is None else CUSTOM,
        "augment": augment if custom.transform is None else CUSTOM,
        "method": method if custom.method is None else find_method(custom.method).name,
        "init": _as_name("init", init),
        "teacher": _as_name("teacher", teacher),
    }
    # The run's config records how its images were read, wherever that was said.
    of_data = data.without_tables().options if isinstance(data, Dataset) else {}
    asked = gather_options(config, of_data | options | named)
    if run is None and (resume or asked.get("tensorboard")):
        raise HarmonicsError("resume and tensorboard need a run's folder. Give one as out.")

    return run_training(data, run, asked, custom, started, overwrite, resume)


def _as_name(option: str, given: PathLike | None) -> str | None:
    if isinstance(given, nn.Module):
        raise HarmonicsError(f"Give {option} as a run's folder or a model's name, not a module.")
    return os.fspath(given) if isinstance(given, os.PathLike) else given
