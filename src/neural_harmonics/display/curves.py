"""The charts of a report, as SVG. Titles and legends are left to the page, where they can wrap."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from neural_harmonics.display.charts import COLOURS, draw_eigenvalues, draw_points, figure
from neural_harmonics.runs.files import Record
from neural_harmonics.runs.history import RunHistory

if TYPE_CHECKING:
    from neural_harmonics.classify.side_scores import RecallScore

Line = Sequence[tuple[float, float | None]]

_LAYERS = ("backbone", "projector")
_MOST_POINTS, _EIGENVALUES_SHOWN = 400, 48
# For each measure of a check: its title, and how to read it.
_MEASURES = {
    "partner_accuracy": (
        "A view finds its partner",
        "Among all the sample's views. It should rise.",
    ),
    "knn_accuracy": ("Neighbours name the class", "A vote of ten, within the sample alone."),
    "effective_rank": ("Effective rank", "Dimensions in use. A fall to a handful is collapse."),
    "coherence": ("Coherence", "Near 1 when no image has a direction to itself."),
}
_KERNEL = (
    "The completed kernel",
    "How often a pair from one class scores above a mixed pair. Chance is 50%.",
)


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    svg: str
    legend: dict[str, str] = field(default_factory=dict)


def training_charts(run: RunHistory) -> list[Chart]:
    names = [*run.log[0]["terms"]] if run.log else []
    losses = {"loss": _line(run.log, "loss"), **{n: _line(run.log, "terms", n) for n in names}}
    charts = [_lines("Loss", "It can fall while the features get worse.", losses)]
    for key, words in _MEASURES.items():
        lines = {layer: _line(run.checks, layer, key) for layer in _LAYERS}
        charts.append(_lines(*words, lines, are_shares=key.endswith("accuracy")))
    charts.append(_lines(*_KERNEL, {"kernel": _line(run.checks, "kernel_auc")}, are_shares=True))
    return [chart for chart in charts if chart]


def comparison_charts(runs: Mapping[str, RunHistory]) -> list[Chart]:
    def lines(*keys: str) -> dict[str, Line]:
        return {name: _line(run.checks, *keys) for name, run in runs.items()}

    losses: dict[str, Line] = {name: _line(run.log, "loss") for name, run in runs.items()}
    charts = [
        *(
            _lines(*words, lines("backbone", key), are_shares=key.endswith("accuracy"))
            for key, words in _MEASURES.items()
        ),
        _lines(*_KERNEL, lines("kernel_auc"), are_shares=True),
        _lines("Loss", "Losses of different methods cannot be compared.", losses),
    ]
    return [chart for chart in charts if chart]


def spectrum_charts(gallery: Record, was_trained: bool) -> list[Chart]:
    # The network that a run starts with may be a published one.
    start = "backbone at step 0" if was_trained else "backbone before"
    spectra = {
        name.replace("untrained backbone", start): [*enumerate(values, 1)]
        for name, values in gallery["singular_values"].items()
    }
    note = "Each as a share of the largest. A slow fall means that many dimensions carry something."
    charts = [_lines("Singular values", note, spectra, xlabel="rank", scale="log")]
    if len(eigenvalues := np.array(gallery["eigenvalues"][:_EIGENVALUES_SHOWN])) > 1:
        # They are measured with noise, so a gap must part all that come before from all after.
        gaps = [eigenvalues[k:].min() - eigenvalues[:k].max() for k in range(1, len(eigenvalues))]
        note = "0 for what views always share, and 1 for noise."
        note += f" The widest gap follows h{np.argmax(gaps) + 1}." if max(gaps) > 0 else ""
        drawn = _svg(partial(draw_eigenvalues, eigenvalues=eigenvalues))
        charts.append(Chart("Eigenvalues of the harmonics", note, drawn))
    return [chart for chart in charts if chart]


def map_chart(gallery: Record) -> Chart:
    def draw(axes: Axes) -> None:
        legend.update(draw_points(axes, np.array(gallery["points"]), gallery["labels"]))
        axes.set(xlabel="h1", ylabel="h2")

    legend: dict[str, str] = {}
    return Chart("The first two harmonics", "A point for each image.", _svg(draw), legend)


def recall_chart(score: "RecallScore") -> Chart | None:
    if not (score.curve and (down := score.sensitivity) and (across := score.specificity)):
        return None

    def draw(axes: Axes) -> None:
        axes.plot(*np.transpose(score.curve), drawstyle="steps-pre", clip_on=False)
        x, y = ([[each.value - each.low], [each.high - each.value]] for each in (across, down))
        axes.errorbar(across.value, down.value, xerr=x, yerr=y, fmt="o", clip_on=False)
        axes.set(xlabel="specificity (%)", ylabel="sensitivity (%)", xlim=(0, 1), ylim=(0, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:.0f}")

    note = "The line is for other thresholds. The point is for this one, with its 95% intervals."
    return Chart(f"Finding {score.name}", note, _svg(draw))


def _line(records: Iterable[Record], *keys: str) -> Line:
    *path, last = keys
    return [(r["step"], (r[path[0]] if path else r).get(last)) for r in records]


def _lines(
    title: str,
    note: str,
    lines: Mapping[str, Line],
    are_shares: bool = False,
    xlabel: str = "step",
    scale: str = "linear",
) -> Chart | None:
    colours = dict(zip(lines, cycle(COLOURS)))
    known = {
        name: [point for point in line if point[1] is not None] for name, line in lines.items()
    }
    if not (known := {name: points for name, points in known.items() if points}):
        return None

    def draw(axes: Axes) -> None:
        for name, points in known.items():
            x, y = zip(*points[:: 1 + len(points) // _MOST_POINTS], strict=True)
            axes.plot(x, y, "o-" if len(x) < 15 else "-", color=colours[name], markersize=3.5)
        axes.set(xlabel=xlabel, yscale=scale)
        axes.minorticks_off()
        axes.locator_params("x", nbins=5, integer=True)
        if are_shares:
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        elif scale == "log":
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(bottom=min(0, axes.dataLim.y0), top=1.05 * max(axes.dataLim.y1, 1e-9))

    legend = {name: colours[name] for name in known} if len(lines) > 1 else {}
    return Chart(title, note, _svg(draw), legend)


def _svg(draw: Callable[[Axes], None]) -> str:
    # Fixed margins line the charts up, and take half the time of measured ones.
    with figure(4.2, 2.8, layout=None) as drawn:
        draw(drawn.add_axes((0.15, 0.17, 0.82, 0.79)))
        drawn.savefig(file := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()
