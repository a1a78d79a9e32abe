"""The saved classifier's score in words and in rows, for the terminal and for the report."""

from collections.abc import Iterator
from typing import Any

from neural_harmonics.errors import abbreviate
from neural_harmonics.metrics.intervals import Interval

Summary = dict[str, Any]

_MOST_CLASSES_SHOWN = 30
_RARE, _WELL_RANKED = 0.25, 0.6
_SCORED_ON = {
    "test set": "on {scored_images:,} test images",
    "held-out labels": "on {scored_images:,} labels that were held out",
    "cross-validation": "by cross-validation of {scored_images:,} labels",
}


def spelled(interval: Interval, is_share: bool = True) -> str:
    """As in 91.2 (84.0 to 96.1), where a share is in per cent."""
    numbers = interval["value"], interval["low"], interval["high"]
    return "{} ({} to {})".format(*(f"{100 * x:.1f}" if is_share else f"{x:.4g}" for x in numbers))


def sentences(summary: Summary) -> list[str]:
    """The one to quote comes first."""
    made = (
        "It is fitted to {labels:,} labels, completed over {unlabelled:,} images that have none."
        if summary["method"] == "completion"
        else "It is a regression on {labels:,} labels."
    ).format_map(summary)
    if not summary["scored_on"]:
        return ["The labels are too few to score the classifier. Label more, or pass --test.", made]
    where = _SCORED_ON[summary["scored_on"]].format_map(summary)
    if error := summary["error"]:
        score = "The mean absolute error is {value:.4g} (95% interval {low:.4g} to {high:.4g}), "
        return [
            score.format_map(error) + f"{where}. R² is {summary['r2']:.2f}.",
            made,
            *_cautions(summary),
        ]
    what = "gets every tag right on" if summary["target"] == "tags" else "is right on"
    score = "{value:.1%} of images (95% interval {low:.1%} to {high:.1%})"
    lines = [f"The classifier {what} {score.format_map(summary['accuracy'])}, {where}.", made]
    if summary["confusion"]:
        commonest = max(map(sum, summary["confusion"])) / summary["scored_images"]
        lines[-1] = f"Always guessing the commonest class would give {commonest:.1%}. {made}"
    if summary["auc"] is not None:
        lines[-1] += f" Its mean AUC is {summary['auc']:.3f}."
    lines += _cautions(summary)
    if summary["chosen"]:
        lines.append(
            f"{summary['chosen']:,} of those labels were chosen, and not drawn at random. The "
            "interval allows for that, but the other figures do not, and are usually too low."
        )
    more = f"About {summary['random_labels_to_halve']:,} more"
    if summary["scored_on"] == "cross-validation":
        lines.append(f"{more} random labels would halve the interval. suggest --random draws them.")
    else:
        lines.append(f"{more} random test images would halve the interval.")
    return lines


def _cautions(summary: Summary) -> Iterator[str]:
    if summary.get("neighbouring_tiles"):
        yield (
            "Tiles are tested beside their neighbours from the same image, which flatters the "
            "score. It holds for these images only. Labels on five images or more would show how "
            "it does on a new one."
        )
    classes = summary["per_class"] or {}
    missed = [
        name
        for name, found in classes.items()
        if found["images"] < _RARE * max(other["images"] for other in classes.values())
        and (found["recall"] or 0) < 0.5
        and (found["auc"] or 0) > _WELL_RANKED
    ]
    if missed and not summary.get("balanced"):
        yield (
            f"These are rare, and most of their images are missed: {abbreviate(missed)}. "
            "--balanced would find more of them, with more false alarms."
        )


def class_rows(summary: Summary) -> list[list[str]]:
    """A header, then a row for each class or, of many, for those with the lowest recall."""
    if not (classes := summary["per_class"]):
        return []
    names, title = list(classes), "Tag" if summary["target"] == "tags" else "Class"
    if len(names) > _MOST_CLASSES_SHOWN:
        names = sorted(names, key=lambda name: classes[name]["recall"] or 0)[:_MOST_CLASSES_SHOWN]
        title = f"The worst {len(names)}"

    def share(found: Summary, key: str) -> str:
        if found[key] is None:
            return "–"
        return "{:.0f} ({:.0f}–{:.0f})".format(
            *(100 * x for x in (found[key], *found[f"{key}_interval"]))
        )

    return [[title, "Images", "Recall (%)", "Precision (%)", "AUC"]] + [
        [
            name,
            f"{classes[name]['images']:,}",
            *(share(classes[name], key) for key in ("recall", "precision")),
            "–" if classes[name]["auc"] is None else f"{classes[name]['auc']:.3f}",
        ]
        for name in names
    ]
