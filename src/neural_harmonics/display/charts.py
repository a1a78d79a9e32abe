"""The look that every chart shares, and the charts that several pages use."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import NDArray

COLOURS = (
    *("#2a6fdb", "#e8710a", "#1a9e77", "#d6336c", "#7a5bd6"),
    *("#b08800", "#17a2c4", "#8c564b", "#5c940d", "#343a40"),
)
GREY = "#a5abb5"

_INK = "#49505b"
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # A user's $ is only a $.
    "text.color": _INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "xtick.color": _INK,
    "ytick.color": _INK,
    "legend.frameon": False,
    "svg.hashsalt": "neural-harmonics",
}


@contextmanager
def figure(width: float, height: float, layout: Any = "constrained") -> Iterator[Figure]:
    """A figure, in inches, to be drawn and saved inside the block. It needs no display."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The font lacks some of users' scripts.
        yield Figure((width, height), layout=layout)


def draw_points(axes: Axes, points: NDArray[Any], classes: Sequence[str | None]) -> dict[str, str]:
    """Scatter (n, 2), and return the colours of the commonest classes. The rest are grey."""
    counts = Counter(filter(None, classes))
    legend = dict(zip(sorted(dict(counts.most_common(len(COLOURS)))), COLOURS, strict=False))
    colours = [legend.get(c or "", GREY) for c in classes] if legend else COLOURS[:1] * len(points)
    # Shuffled, so that the last class does not hide the others.
    order = np.random.default_rng(0).permutation(len(points))[:50_000]
    (x, y), size = points[order].T, np.clip(12_000 / len(order), 2, 24)
    axes.scatter(x, y, size, np.array(colours)[order], alpha=0.75, linewidths=0, rasterized=True)
    return legend


def draw_eigenvalues(axes: Axes, eigenvalues: NDArray[Any]) -> None:
    axes.plot(np.arange(1, len(eigenvalues) + 1), eigenvalues, "o", markersize=4, clip_on=False)
    axes.set(xlabel="harmonic", ylabel="eigenvalue", xlim=(0.5, len(eigenvalues) + 0.5))
    axes.set_ylim(bottom=min(0, eigenvalues.min()))
    axes.locator_params("x", integer=True, min_n_ticks=1)
