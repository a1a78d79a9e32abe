"""The results of `fit` and `probe`, laid out for a terminal."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table

from neural_harmonics.classify.evaluation import Evaluation
from neural_harmonics.runs.files import Record as Scores

_PROBES = {"linear": "Linear", "knn": "kNN"}


def column_title(scores: Scores, key: str) -> str:
    """A network that began from trained weights is not "untrained" at step 0."""
    baseline = scores["baselines"].get(key, {})
    if key == "untrained" and "name" in baseline and not baseline.get("unadapted"):
        return "Before training"
    return baseline.get("name") or key.capitalize()


def rival_of(scores: Scores) -> str | None:
    """The baseline that the user could take in the encoder's place, if there is one."""
    if "against" in scores["baselines"]:
        return "against"
    return "untrained" if scores["baselines"].get("untrained", {}).get("unadapted") else None


def spelled(interval: Mapping[str, float], is_share: bool = True) -> str:
    """As in 91.2 (84.0 to 96.1), where a share is in per cent."""
    numbers = interval["value"], interval["low"], interval["high"]
    return "{} ({} to {})".format(*(f"{100 * x:.1f}" if is_share else f"{x:.4g}" for x in numbers))


def _lead_and_noise(interval: Mapping[str, float]) -> tuple[float, float]:
    """A lead, and the reach of its interval towards zero."""
    lead = interval["value"]
    return lead, lead - interval["low"] if lead > 0 else interval["high"] - lead


def regression_rows(scores: Scores) -> list[list[str]]:
    """The encoder and its baselines on the classifier's own folds, below a header."""
    if not (regressions := scores.get("classifier", {}).get("regressions")):
        return []
    is_share = "accuracy" in regressions["encoder"]
    key, title = ("accuracy", "Accuracy (%)") if is_share else ("error", "Mean absolute error")
    return [["Regression alone, on", title, "The encoder's lead"]] + [
        [
            column_title(scores, name),
            spelled(found[key], is_share),
            spelled(found["lead"], is_share) if "lead" in found else "",
        ]
        for name, found in regressions.items()
    ]


def has_probes(scores: Scores) -> bool:
    """The table of probes is for one split. Over folds, that of regressions takes its place."""
    return "linear" in scores and not regression_rows(scores)


def advice(scores: Scores) -> str:
    """Which of the two encoders to use, by regression on all the labels."""
    if (key := rival_of(scores)) is None:
        return "To compare it with a published model, add --against facebook/dinov2-small."
    rival = column_title(scores, key)
    if regression_rows(scores):
        found = scores["classifier"]["regressions"][key]
        lead, noise = _lead_and_noise(found["lead"])
    elif "linear" in scores:
        found, (lead, noise) = {}, _lead_and_noise(scores["baselines"][key]["lead"]["linear"])
    else:
        return f"The labels are too few to compare this encoder with {rival}."
    gap, side = f"{100 * abs(lead):.1f} ± {100 * noise:.1f} points", "above"
    if "error" in found:
        gap, side = f"{abs(lead):.4g} ± {noise:.4g}", "nearer the truth than"
    if abs(lead) <= noise:
        return (
            f"Neither is clearly better: this encoder and {rival} differ by {gap}. "
            "Use the faster, or test on more images."
        )
    if lead > 0:
        return f"Use this encoder: it is {gap} {side} {rival}."
    return f"Use {rival}: it is {gap} {side} this encoder. Give it to fit as --encoder."


def print_evaluation(score: Scores) -> None:
    evaluation = Evaluation.from_json(score)
    print(evaluation)
    _print_rows(evaluation.class_rows())


def _print_rows(rows: list[list[str]]) -> None:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD)
    for place, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if place else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_scores(scores: Scores) -> None:
    print_evaluation(scores["classifier"])
    _print_rows(regression_rows(scores))
    if (
        regression_rows(scores)
        and scores["classifier"]["regressions"]["pixels"]["lead"]["high"] < 0
    ):
        print(
            "Raw pixels do clearly better than this encoder, so its features hide what you label."
        )
    if has_probes(scores):
        _print_table(scores)
    if sgd := scores.get("sgd"):
        tops = [f"{100 * sgd[top]:.1f}% top-{top[-1]}" for top in ("top1", "top5") if top in sgd]
        print(f"The paper's probe, {sgd['epochs']} epochs of SGD: {', '.join(tops)}.")
    print(advice(scores))


def _print_table(scores: Scores) -> None:
    columns = {"encoder": scores, **scores["baselines"]}
    table = Table("Probe", "Labels", box=box.SIMPLE_HEAD)
    for name in columns:
        title = column_title(scores, name).rstrip("/").rpartition("/")[2]  # Without its owner.
        table.add_column(title, justify="right", overflow="fold")
    for probe, title in _PROBES.items():
        for level, few in enumerate(scores["few_labels"]):
            draws = [column["few_labels"][level][probe] for column in columns.values()]
            cells = [f"{100 * draw['top1']:.1f} ± {100 * draw['std']:.1f}" for draw in draws]
            table.add_row(title, f"{few['per_class']} a class", *cells)
        for key, label in [
            ("top1", f"all {scores['train_images']:,}"),
            ("balanced", "all, balanced"),
        ]:
            cells = [f"{100 * column[probe][key]:.1f}      " for column in columns.values()]
            table.add_row(title, label, *cells)
        table.add_section()

    out = Console(markup=False, highlight=False)
    out.print(
        f"Accuracy (%) on {scores['test_images']:,} test images of {len(scores['classes'])} "
        f"classes. Guessing the commonest gives {100 * scores['majority']:.1f}.",
        soft_wrap=True,
    )
    out.print(table)
    for probe, title in _PROBES.items():
        leads = {name: each["lead"][probe] for name, each in scores["baselines"].items()}
        best = min(leads, key=lambda name: leads[name]["value"])
        lead, noise = _lead_and_noise(leads[best])
        baseline = column_title(scores, best)
        if baseline != scores["baselines"][best].get("name"):
            baseline = baseline.lower()
        doubt = ", which is within the noise" if abs(lead) <= noise else ""
        out.print(
            f"{title}, all labels: {100 * abs(lead):.1f} ± {100 * noise:.1f} points "
            f"{'below' if lead < 0 else 'above'} the best baseline ({baseline}){doubt}.",
            soft_wrap=True,
        )


def print_demo(scores: Scores) -> None:
    _print_table(scores)
    encoder, pixels = (
        100 * column["few_labels"][0]["knn"]["top1"]
        for column in (scores, scores["baselines"]["pixels"])
    )
    print(
        f"From one label a class (kNN): {encoder:.1f}% with the encoder, {pixels:.1f}% with pixels."
    )
