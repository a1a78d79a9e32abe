"""From the weights of the last step to a stored encoder and its report."""

from dataclasses import replace
from pathlib import Path

from neural_harmonics.display.page import conclude
from neural_harmonics.logs import logger, timed, warn_on_failure
from neural_harmonics.models.storage import save_encoder
from neural_harmonics.runs.files import ENCODER_FILE, GALLERY_FILE, write_record
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.training.calibration import fit_batch_norm
from neural_harmonics.training.monitor.monitor import Monitor
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.teacher import Targets


def recalibrate(setup: Setup, folder: RunFolder, steps: int) -> None:
    """Training left BatchNorm with the statistics of views, and users embed whole images."""
    encoder, calibrator = setup.encoder, setup.calibrator
    fit_batch_norm(encoder, calibrator.whole_images(), setup.config.batch_norm == "frozen")
    calibrator.require_finite_outputs(steps)
    if not (folder.path / ENCODER_FILE).exists():
        save_encoder(encoder, folder.working / ENCODER_FILE)  # In case of a kill in what follows.


def level_and_store(setup: Setup, folder: RunFolder, steps: int, targets: Targets | None) -> None:
    if isinstance(setup.config.last_blocks, int):
        setup.encoder.requires_grad_()  # The caller may go on to train all of it.
    setup.calibrator.level(steps, targets)
    setup.calibrator.order_harmonics(steps)
    with folder.new_encoder() as path:
        save_encoder(setup.encoder, path)


@timed("The report")
def report(run: Path | None, monitor: Monitor, is_finished: bool) -> None:
    """Write the run's report. If the run is not stored, only log its verdict."""
    if run is None:
        logger.info("Verdict: {}. {}".format(*monitor.verdict))
        return
    with warn_on_failure("Choosing the report's pictures"):
        if gallery := monitor.gallery():
            write_record(run / GALLERY_FILE, gallery)
    with warn_on_failure("Writing the report"):
        conclude(replace(RunHistory.read(run), is_finished=is_finished))
