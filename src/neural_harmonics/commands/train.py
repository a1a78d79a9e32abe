"""`harmonics train`."""

import os
import signal
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from neural_harmonics.augment.views import Transform
from neural_harmonics.console import optional, say
from neural_harmonics.data.dataset import Data
from neural_harmonics.display.gallery import build_gallery
from neural_harmonics.display.history import History
from neural_harmonics.display.page import write_report
from neural_harmonics.files import PathLike
from neural_harmonics.hardware import own_random_state, tuned_for_repetition
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.starts import RunStart
from neural_harmonics.models.storage import pack, unpack
from neural_harmonics.options import CUSTOM
from neural_harmonics.run_files import GALLERY_FILE, REPORT_FILE, write_record
from neural_harmonics.team import Team, teamwork
from neural_harmonics.training.checkpoint import Checkpoint
from neural_harmonics.training.config import TrainOptions, given_options
from neural_harmonics.training.failures import explained
from neural_harmonics.training.loop import take_steps
from neural_harmonics.training.method import LossFunction, Method
from neural_harmonics.training.monitor import Monitor
from neural_harmonics.training.origin import choose_start, require_apart
from neural_harmonics.training.recorder import Recorder
from neural_harmonics.training.resuming import (
    continued_options,
    read_config,
    read_saved,
    restarted_options,
)
from neural_harmonics.training.run_folder import RunFolder
from neural_harmonics.training.setup import Parts, announce, set_up
from neural_harmonics.training.signals import leave


def train(
    data: Data,
    out: PathLike,
    *,
    method: str | LossFunction | None = None,
    backbone: str | nn.Module | None = None,
    augment: str | dict[str, Any] | Transform | None = None,
    init: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Encoder:
    """Train an encoder on images, and store it with its report in the folder `out`.

    Labels, if there are any, serve only to watch the run. Under torchrun, every process calls this.

    Args:
        data: A folder of images, a table of paths, a .npy, .npz or Parquet file, a data set's
            name, a list of image files, or an array (N, H, W[, C]).
        out: The run's folder.
        method: A loss's name, or a function from views (a, B, d) to a scalar or to named terms.
        backbone: swift, swift_deep, compact, a timm model's name, or a torch module to copy.
        augment: A preset's name, a mapping of strengths, or a function from a batch of images
            (B, C, H, W) in [0, 1] to one random view of each.
        init: Weights to start from: a timm or Hugging Face name, a file, or an earlier run.
        config: A YAML file of options. Those given here win over it.
        resume: Continue the run in `out`, if there is one. A finished run is only opened.
        overwrite: Replace a run that `out` already holds.
        **options: Any other option of `harmonics train --help`, such as `minutes=10`.

    Raises:
        HarmonicsError: For bad input, and `out` is then as it was. Also if training diverges or
            runs out of memory or disk, and the last good checkpoint is then kept.
        KeyboardInterrupt, SystemExit: After the checkpoint that SIGINT or SIGTERM asks for.
    """
    started = time.monotonic()
    module = backbone if isinstance(backbone, nn.Module) else None
    options["backbone"] = backbone if module is None else CUSTOM
    transform = augment if callable(augment) else None
    options["augment"] = augment if transform is None else CUSTOM
    options["method"] = Method.name_of(method) if callable(method) else method
    options["init"] = os.fspath(init) if isinstance(init, os.PathLike) else init
    given, run = given_options(config, options), Path(out).expanduser()

    with teamwork() as team, RunFolder(run, overwrite=overwrite, resume=resume) as folder:
        saved, given, chosen = _reconciled(folder, given, team)
        loss = Method.choose(method if callable(method) else chosen.method, chosen.loss)
        device = team.device(chosen.device)
        # Training seeds torch's global generators, and leaves the caller's state as it was.
        with own_random_state(device):
            with explained(run, chosen):
                earlier = saved and RunStart(unpack(saved.encoder, run, module))
                start = earlier or choose_start(chosen, module, device)
                parts = set_up(
                    data, run.absolute(), chosen, loss, start, device, transform, team, saved
                )
            if saved and saved.finished:
                say(f"{run} is finished, so there is nothing to resume.")
                return unpack(saved.encoder, run, module).to(device)
            resolved = parts.plan.as_options()
            announce(parts, chosen.augment)
            with explained(run, resolved), tuned_for_repetition(device):
                lines = saved and saved.position.lines
                team.lead(lambda: folder.rewind(lines) if lines else folder.start(resolved))
                _run(parts, saved or Checkpoint(asdict(resolved), given, parts.images), started)
        packed = team.lead(lambda: pack(parts.encoder))
    return (parts.encoder if team.is_leader else unpack(packed, run, module).to(device)).eval()


def _reconciled(
    folder: RunFolder, given: dict[str, Any], team: Team
) -> tuple[Checkpoint | None, dict[str, Any], TrainOptions]:
    """Any checkpoint to go on from, the options as asked for, and the options to use."""
    run = folder.path
    TrainOptions(**given)  # A bad value is named before any comparison with the stored ones.
    if saved := team.lead(lambda: read_saved(run) if folder.open() else None):
        return saved, given, continued_options(run, saved.options, saved.asked, given)
    if folder.resume and (configured := team.lead(lambda: read_config(run))):
        given = restarted_options(run, configured, given)
    require_apart(given.get("init"), run)
    return None, given, TrainOptions(**given)


def _run(parts: Parts, saved: Checkpoint, started: float) -> None:
    if parts.plan.team.is_leader:
        with Recorder(parts, saved) as recorder:
            stop = take_steps(parts, saved, recorder, started)
            if stop:
                _set_aside(parts, recorder, stop)
            else:
                _finish(parts, recorder, started)
    else:
        stop = take_steps(parts, saved, None, started)
    if stop:
        leave(stop)


def _set_aside(parts: Parts, recorder: Recorder, stop: int) -> None:
    kept = "Pass --resume to go on" if recorder.is_resumable else "Nothing was saved"
    say(f"Stopped after step {recorder.steps:,}. {kept}.")
    # SIGTERM comes from a scheduler, which will not wait for more than the checkpoint.
    if stop == signal.SIGINT and recorder.is_resumable:
        recorder.save_encoder()
        say(f"Saved the encoder as it stands, in {parts.encoder.run}.")
        _conclude(parts.encoder, recorder.monitor, is_finished=False)


def _finish(parts: Parts, recorder: Recorder, started: float) -> None:
    recorder.save_encoder()
    epochs, seconds = recorder.steps / parts.feed.steps_per_epoch, time.monotonic() - started
    say(f"Trained to step {recorder.steps:,} ({epochs:,.1f} epochs) in {seconds:,.0f} s.")
    _conclude(parts.encoder, recorder.monitor, is_finished=True)
    recorder.mark_finished()


def _conclude(encoder: Encoder, monitor: Monitor, is_finished: bool) -> None:
    with optional("Choosing the report's pictures"):
        if monitor.sample and monitor.first and monitor.latest:
            gallery = build_gallery(encoder, monitor.sample, monitor.first, monitor.latest)
            write_record(encoder.run / GALLERY_FILE, gallery)
    with optional("Writing the report"):
        history = replace(History.read(encoder.run), is_finished=is_finished)
        say("Verdict: {}. {}\nNext: {}".format(*history.verdict))
        write_report(encoder.run / REPORT_FILE, history)
        say(f"The report is {encoder.run / REPORT_FILE}")
