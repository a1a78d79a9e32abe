"""One run of training, from its options to its encoder."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from neural_harmonics.data.dataset import Data
from neural_harmonics.distributed import process_group
from neural_harmonics.hardware import fork_rng, pick_device, tuned_for_throughput
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.training.checkpoint.resuming import reconcile
from neural_harmonics.training.config.options import CustomParts
from neural_harmonics.training.failures import translate_errors
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.teacher import Teaching
from neural_harmonics.training.trainer import Trainer


def run_training(
    data: Data,
    run: Path | None,
    asked: dict[str, Any],
    custom: CustomParts,
    started: float,
    overwrite: bool = False,
    resume: bool = False,
    teaching: Teaching | None = None,
) -> Encoder:
    """A budget counts from `started`. Any `teaching` takes the place of the teacher's pass."""
    with (
        process_group() as distributed,
        nullcontext(run) if run else TemporaryDirectory() as place,
        RunFolder(Path(place), overwrite=overwrite, resume=resume) as folder,
    ):
        request = reconcile(folder, asked, distributed)
        device = pick_device(distributed.device(request.options.device))
        kept = folder if run else None
        # Training seeds torch's global generators, and leaves the caller's state as it was.
        with fork_rng(device):
            with translate_errors(kept, request.options):
                setup = Setup(data, run, request, custom, distributed, teaching)
            if request.checkpoint and request.checkpoint.finished:
                logger.info(f"{run} is finished, so there is nothing to resume.")
                return request.checkpoint.encoder.build(run, custom.backbone).to(device)
            with translate_errors(kept, setup.config), tuned_for_throughput(device):
                Trainer(setup, folder).train(started)
        if distributed.world_size > 1:
            # Only the main process has levelled its encoder, so the others take a copy of it.
            state = distributed.on_main(lambda: EncoderState.of(setup.encoder))
            if not distributed.is_main:
                return state.build(run, custom.backbone).to(device)
    return setup.encoder.eval()
