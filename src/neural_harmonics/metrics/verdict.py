"""Whether a run is learning, or an adapted model has improved, from what was measured of it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from neural_harmonics.errors import counted
from neural_harmonics.metrics.intervals import Interval, lead_between

Check = Mapping[str, Any]

# Collapse is a fall in effective rank to below this share of its value at step 0.
_COLLAPSED_SHARE = 0.1
# A tail of tiny values keeps that rank up, so collapse is also one direction holding most variance.
_LINE_NESUM = 1.5
_STANDARD_ERRORS = 2
_TOO_EASY = 0.9
_FEW_LABELS = 200
_USE = "Use it with embed or predict."
_FIT = "Give it to fit as --encoder, or measure it with probe."


class Verdict(NamedTuple):
    word: str
    reason: str
    next_step: str


class _Change(NamedTuple):
    """How often something was right out of some trials, before training and now."""

    subject: str
    before: float
    after: float
    trials: int
    start: str = "at step 0"
    lead: Interval | None = None
    other_error: float = 0.0

    @property
    def direction(self) -> int:
        """1 or −1 if the change is beyond sampling noise, and otherwise 0."""
        lead = self.lead or lead_between(self.after, self.before, self.trials)
        noise = math.hypot(lead.margin, _STANDARD_ERRORS * self.other_error)
        return (lead.value > noise) - (lead.value < -noise)

    def __str__(self) -> str:
        shares = f"{self.after:.1%} of the time, against {self.before:.1%}"
        return f"{self.subject} {shares} {self.start}."


class _Agreement(NamedTuple):
    """A network's agreement with a published model, at the start and now."""

    record: Check

    @property
    def direction(self) -> int:
        gain = self.record["after"] - self.record["before"]
        noise = _STANDARD_ERRORS * self.record["error"]
        return (gain > noise) - (gain < -noise)

    def __str__(self) -> str:
        words = "Its agreement with {against} is {after:.3f}, and was {before:.3f} at the start."
        return words.format_map(self.record)


def judge(
    checks: Sequence[Check], probe: Check | None = None, ranked: Check | None = None
) -> Verdict:
    if len(checks) < 2:
        return Verdict("unknown", "No check was made after step 0.", "Measure it with probe.")
    first, last = checks[0], checks[-1]
    if not first["backbone"]["effective_rank"]:
        reason = "Even before training, every image of the sample gave the same features."
        return Verdict("collapsed", reason, "The images are all alike: check them with inspect.")

    views = _Change(
        "A view finds its partner", *_both(first, last, "partner_accuracy"), last["images"]
    )
    labelled = [*_class_changes(first, last, probe)]
    if collapse := _collapse(first, last, labelled):
        return collapse
    classes = max(labelled, key=lambda change: abs(change.direction), default=None)
    agreement = _Agreement(ranked) if ranked else None
    reason = " ".join(str(change) for change in (views, agreement, classes) if change)
    # Labels speak of what the user wants, and views only of what training was asked for.
    by_trust = [(classes, "learning"), (agreement, "promising"), (views, "matching views")]
    clear = ((change.direction, word) for change, word in by_trust if change and change.direction)
    direction, word = next(clear, (0, "stalled"))
    opposite = next((change for change in labelled if change.direction * direction < 0), None)
    if opposite:
        remedy = "Go by the measure that is nearest to your use, or try another --augment."
        return Verdict("mixed", f"{reason} {opposite}", remedy)
    if direction > 0:
        lacks_labels = bool(probe) or last["labelled"] < last["images"]
        return Verdict(word, reason, _after_learning(classes, probe is not None, lacks_labels))
    if direction < 0:
        remedy = (
            "The views may hide what sets your classes apart: try another --augment."
            if views.direction > 0
            else "Lower --learning-rate, or train for longer."
        )
        return Verdict("worse than the start", reason, remedy)
    remedy = (
        "The views are too easy to match, or the images too few: strengthen --augment."
        if views.before > _TOO_EASY
        else "Train for longer, or raise --learning-rate."
    )
    return Verdict(word, f"{reason} That is within the noise.", remedy)


def _collapse(first: Check, last: Check, labelled: Sequence[_Change]) -> Verdict | None:
    for layer in ("projector", "backbone"):
        before, after = (check[layer]["effective_rank"] for check in (first, last))
        is_a_line = last[layer]["nesum"] < _LINE_NESUM and after < before / 2
        if not is_a_line and after > _COLLAPSED_SHARE * before:
            continue
        remedy = (
            "Lower --learning-rate, or strengthen the loss's term that keeps outputs apart (gamma, "
            "for RQMin). A method with no such term may need more steps."
        )
        reason = f"The {layer}'s effective rank fell from {before:.0f} to {after:.1f}."
        if is_a_line:
            reason += " One direction holds most of its variance."
        if labelled and labelled[0].after >= _TOO_EASY:
            reason += f" Yet the classes stay apart. {labelled[0]}"
            remedy = "So few kinds of image need few dimensions. Only more varied ones would help."
        elif not labelled and not is_a_line:
            remedy += " But if the images are of only a few kinds, a low rank is natural."
        return Verdict("collapsed", reason, remedy)
    return None


def judge_adaptation(
    model: str, adaptation: Check, probe: Check | None = None, ranked: Check | None = None
) -> Verdict:
    first, chosen = (adaptation["candidates"][index] for index in (0, adaptation["choice"]))
    is_labelled = first["accuracy"] is not None
    use = _USE if probe else _FIT
    if chosen is first:
        reason = f"No levelling was shown to help, so this run holds {model} as it was."
        if not is_labelled:
            use += " With labels, adapt can find gains that it cannot see without."
        return Verdict("unchanged", reason, use)

    reasons, direction = ["It has {strength} levelling, over {views} views.".format_map(chosen)], 0
    if is_labelled:
        fair = adaptation["held_out"]
        reasons.append(
            f"A few labels a class give {fair['accuracy']:.1%} on the other labelled images, "
            f"against {first['accuracy']:.1%} before."
        )
        direction = fair["accuracy"] - first["accuracy"] > _STANDARD_ERRORS * fair["error"]
    for tested in _probe_changes(probe):
        reasons.append(str(tested._replace(start="before")))
        direction = tested.direction or direction
    if ranked:
        reasons.append(str(agreement := _Agreement(ranked)))
        direction = direction or min(agreement.direction, 0)  # Only labels earn "improved".
    if direction < 0:
        return Verdict("worse than the start", " ".join(reasons), f"Use {model} as it is.")
    if direction > 0:
        return Verdict("improved", " ".join(reasons), use)
    if against := adaptation.get("against"):
        both = {"before": first["agreement"], "after": chosen["agreement"]}
        if not ranked or ranked["against"] != against:
            reasons.append(str(_Agreement({"against": against, **both})))
    elif chosen["leakage"] is not None and chosen["leakage"] < first["leakage"]:
        reasons.append("Your images now fall into more distinct clusters, which often helps.")
    if is_labelled or probe:
        return Verdict("promising", " ".join(reasons), f"More labels would settle it. {use}")
    return Verdict("promising", " ".join(reasons), _after_learning(None, is_probed=False))


def _both(first: Check, last: Check, measure: str) -> tuple[float, float]:
    return first["backbone"][measure], last["backbone"][measure]


def _probe_changes(probe: Check | None) -> Iterator[_Change]:
    if not probe or "untrained" not in probe["baselines"]:
        return
    if regressions := probe.get("classifier", {}).get("regressions"):
        if "accuracy" in regressions["encoder"]:
            before, after = (regressions[k]["accuracy"]["value"] for k in ("untrained", "encoder"))
            images = probe["classifier"]["scored_images"]
            lead = Interval(**regressions["untrained"]["lead"])
            yield _Change("A linear probe is right", before, after, images, lead=lead)
    elif "linear" in probe:
        before, after = (s["linear"]["top1"] for s in (probe["baselines"]["untrained"], probe))
        lead = Interval(**probe["baselines"]["untrained"]["lead"]["linear"])
        yield _Change("A linear probe is right", before, after, probe["test_images"], lead=lead)


def _class_changes(first: Check, last: Check, probe: Check | None) -> Iterator[_Change]:
    """Yield each change that labels measure, the most trusted first."""
    yield from _probe_changes(probe)
    if probe and "untrained" in probe["baselines"] and "few_labels" in probe:
        pairs = zip(probe["baselines"]["untrained"]["few_labels"], probe["few_labels"], strict=True)
        for before, after in pairs:
            subject = f"With {counted(after['per_class'], 'label')} a class, kNN is right"
            shares = before["knn"]["top1"], after["knn"]["top1"]
            draws = math.hypot(before["knn"]["std"], after["knn"]["std"]) / after["draws"] ** 0.5
            yield _Change(subject, *shares, probe["test_images"], other_error=draws)
    if last["labelled"]:
        subject = "An image's neighbours name its class"
        yield _Change(subject, *_both(first, last, "knn_accuracy"), last["labelled"])


def _after_learning(classes: _Change | None, is_probed: bool, lacks_labels: bool = True) -> str:
    if classes is None:
        return "Only labels can show that it suits your task: label a few images, and run fit."
    if not classes.direction and classes.trials < _FEW_LABELS:
        if not lacks_labels:  # The check may have had time for only a few of the images.
            return "Few images were checked. Measure it with probe."
        return f"Label more images: {classes.trials} are too few to show a small gain."
    if not classes.direction:
        return "The classes have not clearly gained: train for longer, or try another --augment."
    return _USE if is_probed else _FIT
