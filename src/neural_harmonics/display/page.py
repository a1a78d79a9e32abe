"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path

from neural_harmonics.classify.detection import Detection
from neural_harmonics.classify.evaluation import Evaluation
from neural_harmonics.display import curves
from neural_harmonics.display.rendering import render, write_page
from neural_harmonics.display.scores import (
    advice,
    column_title,
    has_probes,
    regression_rows,
    rival_of,
)
from neural_harmonics.files import write_bytes
from neural_harmonics.logs import logger
from neural_harmonics.runs.files import REPORT_FILE, Record
from neural_harmonics.runs.history import RunHistory


def conclude(run: RunHistory) -> None:
    """End a run: say its verdict, and write its report."""
    log_verdict(run)
    write_report(run.folder / REPORT_FILE, run)
    logger.info(f"The report is {run.folder / REPORT_FILE}")


def log_verdict(run: RunHistory) -> None:
    logger.info("Verdict: {}. {}\nNext: {}".format(*run.verdict))


def write_report(path: Path, run: RunHistory) -> None:
    write_bytes(path, report_page(run))


def score_of(run: RunHistory) -> tuple[Evaluation | None, Detection | None]:
    score = (run.probe or {}).get("classifier")
    return (
        Evaluation.from_json(score) if score else None,
        Detection.from_json(run.detection) if run.detection else None,
    )


def report_page(run: RunHistory) -> bytes:
    gallery, (classifier, detection) = run.gallery, score_of(run)
    return render(
        "run.html",
        run=run,
        gallery=gallery,
        classifier=classifier,
        detection=detection,
        headline=detection.headline if detection else classifier and _headline(classifier),
        sentences=classifier and classifier.sentences(),
        class_rows=classifier and classifier.class_rows(),
        recall_chart=classifier and classifier.recall and curves.recall_chart(classifier.recall),
        regression_rows=run.probe and regression_rows(run.probe),
        columns=_probe_columns(run),
        advice=run.probe and rival_of(run.probe) and advice(run.probe),
        curves=curves.training_charts(run),
        spectra=gallery and curves.spectrum_charts(gallery, run.was_trained),
        scatter=gallery and curves.map_chart(gallery),
    )


def write_comparison(path: Path, runs: Sequence[RunHistory]) -> None:
    names = [run.name for run in runs]
    named = {run.name if names.count(run.name) == 1 else str(run.folder): run for run in runs}
    write_page(path, "comparison.html", runs=named, curves=curves.comparison_charts(named))


def _headline(score: Evaluation) -> str:
    if score.error:
        return f"Mean error {score.error.value:.4g}"
    if score.teacher and not score.accuracy:
        return f"{score.teacher.agreement.value:.1%} as its teacher"
    return f"{score.accuracy.value:.1%} accurate" if score.accuracy else "Too few labels to score"


def _probe_columns(run: RunHistory) -> list[tuple[str, Record]]:
    if not (scores := run.probe) or not has_probes(scores):
        return []
    titles = {key: column_title(scores, key) for key in scores["baselines"]}
    if run.was_trained and run.options.get("init"):  # An older probe does not say so itself.
        titles["untrained"] = "Before training"
    return [("Encoder", scores), *((titles[key], s) for key, s in scores["baselines"].items())]
