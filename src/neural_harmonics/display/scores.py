"""The results of `fit` and `probe`, laid out for a terminal."""

from collections.abc import Mapping

from neural_harmonics.classify.detection import Detection
from neural_harmonics.classify.evaluation import Evaluation
from neural_harmonics.display.results import print_rows
from neural_harmonics.metrics.intervals import Interval
from neural_harmonics.runs.files import Record as Scores

_PROBES = {"linear": "Linear", "knn": "kNN"}


def column_title(scores: Scores, key: str) -> str:
    """Name a baseline. A network that began from trained weights is not called "untrained"."""
    baseline = scores["baselines"].get(key, {})
    if key == "untrained" and "name" in baseline and not baseline.get("unadapted"):
        return "Before training"
    return baseline.get("name") or key.capitalize()


def rival_of(scores: Scores) -> str | None:
    """Name the baseline that the user could take in the encoder's place, if there is one."""
    if "against" in scores["baselines"]:
        return "against"
    return "untrained" if scores["baselines"].get("untrained", {}).get("unadapted") else None


def _spelled(interval: Mapping[str, float], is_share: bool) -> str:
    """Write an interval as in 91.2 (84.0 to 96.1). A share is given in per cent."""
    numbers = interval["value"], interval["low"], interval["high"]
    return "{} ({} to {})".format(*(f"{100 * x:.1f}" if is_share else f"{x:.4g}" for x in numbers))


def regression_rows(scores: Scores) -> list[list[str]]:
    """Tabulate the encoder and its baselines on the classifier's own folds, header first."""
    if not (regressions := scores.get("classifier", {}).get("regressions")):
        return []
    is_share = "accuracy" in regressions["encoder"]
    key, title = ("accuracy", "Accuracy (%)") if is_share else ("error", "Mean absolute error")
    return [["Regression alone, on", title, "The encoder's lead"]] + [
        [
            column_title(scores, name),
            _spelled(found[key], is_share),
            _spelled(found["lead"], is_share) if "lead" in found else "",
        ]
        for name, found in regressions.items()
    ]


def has_probes(scores: Scores) -> bool:
    """Whether to show the table of probes. It is for one split, and folds have another table."""
    return "linear" in scores and not regression_rows(scores)


def advice(scores: Scores) -> str:
    """Say which of the two encoders to use, judged by regression on all the labels."""
    if (key := rival_of(scores)) is None:
        own = scores.get("model", "").lower()
        if "dinov2" in own and "small" in own:
            return "To compare it with a larger model, add --against facebook/dinov2-base."
        return "To compare it with a published model, add --against facebook/dinov2-small."
    rival = column_title(scores, key)
    if regression_rows(scores):
        found = scores["classifier"]["regressions"][key]
        lead, is_error = Interval(**found["lead"]), "error" in found
    elif "linear" in scores:
        lead, is_error = Interval(**scores["baselines"][key]["lead"]["linear"]), False
    else:
        return f"The labels are too few to compare this encoder with {rival}."
    gap, side = _in_points(lead), "above"
    if is_error:
        gap, side = f"{abs(lead.value):.4g} ± {lead.margin:.4g}", "nearer the truth than"
    if abs(lead.value) <= lead.margin:
        return (
            f"Neither is clearly better: this encoder and {rival} differ by {gap}. "
            "Use the faster, or test on more images."
        )
    if lead.value > 0:
        return f"Use this encoder: it is {gap} {side} {rival}."
    return f"Use {rival}: it is {gap} {side} this encoder. Give it to fit as --encoder."


def _in_points(lead: Interval) -> str:
    return f"{100 * abs(lead.value):.1f} ± {100 * lead.margin:.1f} points"


def print_evaluation(score: Scores) -> None:
    evaluation = (Detection if "threshold" in score else Evaluation).from_json(score)
    print(evaluation)
    print_rows(evaluation.class_rows())


def print_scores(scores: Scores) -> None:
    print_evaluation(scores["classifier"])
    rows = regression_rows(scores)
    print_rows(rows)
    if rows and scores["classifier"]["regressions"]["pixels"]["lead"]["high"] < 0:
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
    # A published model's name is shown without its owner.
    titles = [column_title(scores, name).rstrip("/").rpartition("/")[2] for name in columns]
    with_all = {"top1": f"all {scores['train_images']:,}", "balanced": "all, balanced"}
    rows = [["Probe", "Labels", *titles]]
    for probe, title in _PROBES.items():
        if len(rows) > 1:
            rows.append([])
        for level, few in enumerate(scores["few_labels"]):
            draws = [column["few_labels"][level][probe] for column in columns.values()]
            cells = [f"{100 * draw['top1']:.1f} ± {100 * draw['std']:.1f}" for draw in draws]
            rows.append([title, f"{few['per_class']} a class", *cells])
        for key, label in with_all.items():
            cells = [f"{100 * column[probe][key]:.1f}      " for column in columns.values()]
            rows.append([title, label, *cells])

    print(
        f"Accuracy (%) on {scores['test_images']:,} test images of {len(scores['classes'])} "
        f"classes. Guessing the commonest gives {100 * scores['majority']:.1f}."
    )
    print_rows(rows, names=2)
    for probe, title in _PROBES.items():
        leads = {name: each["lead"][probe] for name, each in scores["baselines"].items()}
        best = min(leads, key=lambda name: leads[name]["value"])
        lead = Interval(**leads[best])
        baseline = column_title(scores, best)
        if baseline != scores["baselines"][best].get("name"):
            baseline = baseline.lower()
        gap = f"{_in_points(lead)} {'below' if lead.value < 0 else 'above'}"
        doubt = ", which is within the noise" if abs(lead.value) <= lead.margin else ""
        print(f"{title}, all labels: {gap} the best baseline ({baseline}){doubt}.")


def print_demo(scores: Scores) -> None:
    _print_table(scores)
    encoder, pixels = (
        100 * column["few_labels"][0]["knn"]["top1"]
        for column in (scores, scores["baselines"]["pixels"])
    )
    print(
        f"From one label a class (kNN): {encoder:.1f}% with the encoder, {pixels:.1f}% with pixels."
    )
