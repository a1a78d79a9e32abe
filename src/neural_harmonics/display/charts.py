"""The look that every chart shares, and the charts that several pages use."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler
from numpy.typing import NDArray

from neural_harmonics.logs import logger

COLOURS = (
    *("#2a6fdb", "#e8710a", "#1a9e77", "#d6336c", "#7a5bd6"),
    *("#b08800", "#17a2c4", "#8c564b", "#5c940d", "#343a40"),
)
GREY = "#a5abb5"

_LONGEST_NAME = 24
_USUAL_FONT = "DejaVu Sans"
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
    """Make a figure, sized in inches, to draw and save inside the block. It needs no display."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The font lacks some of users' scripts.
        yield Figure((width, height), layout=layout)


def draw_points(axes: Axes, points: NDArray[Any], classes: Sequence[str | None]) -> dict[str, str]:
    """Plot the points, and return the colours of the commonest classes. The rest are grey."""
    counts = Counter(filter(None, classes))
    shown = sorted(dict(counts.most_common(len(COLOURS))), key=lambda c: (c.isdigit() * len(c), c))
    legend = dict(zip(shown, COLOURS, strict=False))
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


def draw_legend(axes: Axes, colours: Mapping[str, Any], notes: Sequence[str] = ()) -> None:
    """Draw a legend to the right of the axes. The names may be in any script."""
    names = [name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME) for name in colours]
    fonts, names = _legible(names)
    names = [name + note for name, note in zip_longest(names, notes, fillvalue="")]
    keys = [Patch(color=colour) for colour in colours.values()]
    place: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "handlelength": 1}
    axes.legend(keys, names, prop={"family": fonts}, **place)


def _legible(names: list[str]) -> tuple[list[str], list[str]]:
    """Return fonts that have the names' letters, and the names. An illegible one is numbered."""
    fonts, lacking = [], {ord(letter) for name in names for letter in name}
    known = sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != _USUAL_FONT)
    for font in known:
        # The last resort has a box for every letter.
        if lacking and font.style == "normal" and not font.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):  # It has been uninstalled.
                if found := lacking & font_manager.get_font(font.fname).get_charmap().keys():
                    fonts.append(font.name)
                    lacking -= found
    odd = [name for name in names if lacking.intersection(map(ord, name))]
    # "Class 1" would be taken for the value 1 in a map.
    stand_ins = {name: f"note {number}" for number, name in enumerate(odd, 1)}
    if odd:
        key = ", ".join(f"{number} is {name}" for name, number in stand_ins.items())
        logger.warning(f"No installed font has the letters of some names. In the legend, {key}.")
    return [_USUAL_FONT, *fonts], [stand_ins.get(name, name) for name in names]
