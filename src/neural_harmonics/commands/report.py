"""`harmonics report`."""

import os
from collections.abc import Sequence

from neural_harmonics.display.page import score_of, write_comparison, write_report
from neural_harmonics.errors import require
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.runs.files import REPORT_FILE
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.tables.writing import output_path


def report(
    runs: PathLike | Sequence[PathLike], *, out: PathLike | None = None, overwrite: bool = False
) -> list[dict[str, str]]:
    """Rebuild a run's report, or compare several runs.

    Args:
        runs: One or more folders that train wrote, or is writing.
        out: A .html file. By default it is the run's report.html, or comparison.html for several.
        overwrite: Replace `out` if it exists. A run's own report is always replaced.

    Returns:
        For each `run`, its `verdict`, the `reason` and a `next_step`.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    histories = [RunHistory.read(folder) for folder in folders]
    require(bool(histories), "runs", runs, "one or more folders")
    if len(histories) == 1:
        own_report = histories[0].folder / REPORT_FILE
        path = output_path(out or own_report, [".html"], overwrite or not out)
        write_report(path, histories[0])
        classifier, detection = score_of(histories[0])
        if score := detection or classifier:
            logger.info(score.sentences()[0])
    else:
        path = output_path(out or "comparison.html", [".html"], overwrite)
        write_comparison(path, histories)
    logger.info(f"Wrote {path}.")
    keys = ("run", "verdict", "reason", "next_step")
    return [dict(zip(keys, (str(run.folder), *run.verdict), strict=True)) for run in histories]
