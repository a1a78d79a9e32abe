"""Claiming a folder for a run, and never overwriting one unasked."""

from pathlib import Path

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import require_writable
from neural_harmonics.run_files import CONFIG_FILE, RUN_FILES
from neural_harmonics.training.config import TrainOptions, write_config


def require_free(run: Path, overwrite: bool) -> None:
    require_writable(run, "Choose another --out.")
    if not overwrite and (taken := [name for name in RUN_FILES if (run / name).exists()]):
        raise HarmonicsError(
            f"{run} already holds a run ({taken[0]}). "
            "Choose another --out, or pass --overwrite to replace it."
        )


def start_run(run: Path, options: TrainOptions, overwrite: bool) -> None:
    """Claim the folder. Files in it that are not a run's are left alone."""
    require_free(run, overwrite)  # Another run may have claimed it during the preparation.
    run.mkdir(parents=True, exist_ok=True)
    if overwrite:
        for name in RUN_FILES:
            (run / name).unlink(missing_ok=True)
    with (run / CONFIG_FILE).open("x", encoding="utf-8") as file:
        write_config(options, file)
