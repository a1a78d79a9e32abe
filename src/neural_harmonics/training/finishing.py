"""From the weights of the last step to a stored encoder and its report."""

from dataclasses import replace
from pathlib import Path

from neural_harmonics.display.page import conclude
from neural_harmonics.logs import timed, warn_on_failure
from neural_harmonics.models.storage import save_encoder
from neural_harmonics.runs.files import (
    ENCODER_FILE,
    GALLERY_FILE,
    write_record,
)
from neural_harmonics.runs.folder import drop_stale_probe
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.training.calibration import fit_batch_norm
from neural_harmonics.training.monitor.monitor import Monitor
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.teacher import Targets


def finish(setup: Setup, monitor: Monitor, steps: int, targets: Targets | None) -> None:
    """Measure what gradients do not learn, and store the encoder."""
    encoder, calibrator = setup.encoder, setup.calibrator
    # Training left BatchNorm with the statistics of views, and users embed whole images.
    fit_batch_norm(encoder, calibrator.whole_images(), setup.config.batch_norm == "frozen")
    calibrator.require_finite_outputs(steps)
    drop_stale_probe(setup.run)
    save_encoder(encoder, setup.run / ENCODER_FILE)  # In case of a kill in what follows.
    monitor.check(steps)  # Before levelling, which would hide a collapse.
    if isinstance(setup.config.last_blocks, int):
        encoder.requires_grad_()  # The caller may go on to train all of it.
    calibrator.level(steps, targets)
    calibrator.order_harmonics(steps)
    save_encoder(encoder, setup.run / ENCODER_FILE)


@timed("The report")
def report(run: Path, monitor: Monitor, is_finished: bool) -> None:
    with warn_on_failure("Choosing the report's pictures"):
        if gallery := monitor.gallery():
            write_record(run / GALLERY_FILE, gallery)
    with warn_on_failure("Writing the report"):
        conclude(replace(RunHistory.read(run), is_finished=is_finished))
