"""`harmonics train`."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neural_harmonics.augment.views import Transform
from neural_harmonics.console import optional, say
from neural_harmonics.data.dataset import Data
from neural_harmonics.display.gallery import build_gallery
from neural_harmonics.display.history import History
from neural_harmonics.display.page import write_report
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike
from neural_harmonics.hardware import pick_device, tuned_for_repetition
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.options import CUSTOM
from neural_harmonics.run_files import GALLERY_FILE, REPORT_FILE, write_record
from neural_harmonics.training.config import gather_options
from neural_harmonics.training.loop import run_training
from neural_harmonics.training.method import LossFunction, Method
from neural_harmonics.training.monitor import Monitor
from neural_harmonics.training.run_folder import require_free, start_run
from neural_harmonics.training.setup import set_up


def train(
    data: Data,
    out: PathLike,
    *,
    method: str | LossFunction | None = None,
    backbone: str | nn.Module | None = None,
    augment: str | dict[str, Any] | Transform | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Encoder:
    """Train an encoder on images, and store it with its report in the folder `out`.

    Labels, if there are any, serve only to watch the run.

    Args:
        data: A folder of images, a table of paths, a .npy, .npz or Parquet file, a data set's
            name, a list of image files, or an array (N, H, W[, C]).
        out: The run's folder.
        method: A loss's name, or a function from views (a, B, d) to a scalar or to named terms.
        backbone: compact, a timm model's name, or a torch module. A copy of the module is trained.
        augment: A preset's name, a mapping of strengths, or a function from a batch of images
            (B, C, H, W) in [0, 1] to one random view of each.
        config: A YAML file of options. Those given here win over it.
        overwrite: Replace a run that `out` already holds.
        **options: Any other option of `harmonics train --help`, such as `minutes=10`.

    Raises:
        HarmonicsError: For bad input. `out` is then as it was, unless training itself diverged.
    """
    started = time.monotonic()
    module = backbone if isinstance(backbone, nn.Module) else None
    options["backbone"] = backbone if module is None else CUSTOM
    transform = augment if callable(augment) else None
    options["augment"] = augment if transform is None else CUSTOM
    options["method"] = Method.name_of(method) if callable(method) else method
    chosen = gather_options(config, options)
    loss = Method.choose(method if callable(method) else chosen.method, chosen.loss)
    device = pick_device(chosen.device)
    run = Path(out).expanduser()
    require_free(run, overwrite)

    # Training seeds torch's global generators, and leaves the caller's state as it was.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        encoder, feed, plan, monitor = set_up(
            data, run.absolute(), chosen, loss, device, module, transform
        )
        start_run(run, plan.as_options(), overwrite)
        try:
            with tuned_for_repetition(device):
                run_training(encoder, feed, plan, monitor, started)
        except torch.OutOfMemoryError as error:
            raise HarmonicsError(
                f"The GPU ran out of memory. Try a --batch-size below {plan.batch_size}."
            ) from error
        except KeyboardInterrupt:
            _conclude(encoder, monitor)
            raise
    _conclude(encoder, monitor)
    return encoder.eval()


def _conclude(encoder: Encoder, monitor: Monitor) -> None:
    with optional("Choosing the report's pictures"):
        if monitor.sample and monitor.first and monitor.latest:
            gallery = build_gallery(encoder, monitor.sample, monitor.first, monitor.latest)
            write_record(encoder.run / GALLERY_FILE, gallery)
    with optional("Writing the report"):
        history = History.read(encoder.run)
        say("Verdict: {}. {}\nNext: {}".format(*history.verdict))
        write_report(encoder.run / REPORT_FILE, history)
        say(f"The report is {encoder.run / REPORT_FILE}")
