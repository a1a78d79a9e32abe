"""The paper's figures and table, and their results in words."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from neural_harmonics.display.charts import COLOURS, GREY, figure
from neural_harmonics.files import atomic_write
from neural_harmonics.paper.bound import Bound
from neural_harmonics.runs.files import Record

_MARKERS = "sDo^vP*X<"
_EFFORT = {"views": "Views", "batch_size": "Batch", "steps": "Steps"}
_LAYER_COLOURS = {"backbone": COLOURS[0], "projector": COLOURS[2]}


def draw_figure1(path: Path, result: Bound) -> None:
    shares, observed = result["sufficient_shares"], result["observed_share"]
    with figure(8, 3.4) as sheet:
        axes = sheet.subplots()
        axes.loglog(range(1, len(shares) + 1), shares, label="Sufficient, by the bound")
        axes.axhline(observed, color=COLOURS[1], label="Observed through augmentation")
        if epoch := result["crossing_epoch"]:
            axes.axvline(epoch, color=GREY, linestyle=":", label=f"They meet at epoch {epoch:,}")
        axes.set(xlabel="epoch", ylabel="share of the kernel's entries")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter(lambda share, _: f"1 in {1 / share:,.0f}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_formatter(NullFormatter())
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        _save(sheet, path)


def draw_figure2(path: Path, result: Record) -> None:
    methods = [finding["method"] for finding in result["proposition"]]
    with figure(10, 3.9) as sheet:
        left, right = sheet.subplots(1, 2)
        for place, (method, marker) in enumerate(zip(methods, cycle(_MARKERS))):
            rows = [r for r in result["rows"] if (r["method"], r["layer"]) == (method, "backbone")]
            depths = [row["depth"] for row in rows]
            left.errorbar(
                [depth + 0.04 * (2 * place + 1 - len(methods)) / 2 for depth in depths],
                [row["coherence"]["mean"] for row in rows],
                [row["coherence"]["std"] or 0 for row in rows],
                marker=marker,
                capsize=3,
                color=COLOURS[-1 if place == 0 else place % len(COLOURS)],
                label=method,
            )
            for layer, colour in _LAYER_COLOURS.items():
                points = [run[layer] for run in result["runs"] if run["method"] == method]
                right.scatter(
                    *([point[key] for point in points] for key in ("coherence", "top1")),
                    marker=marker,
                    facecolors="none" if place % 2 else colour,
                    edgecolors=colour,
                    alpha=0.8,
                    label=f"{method}, {layer}",
                )
        left.set(xlabel="layers in the projector", ylabel="backbone's coherence", xticks=depths)
        right.set(xlabel="coherence", ylabel="linear top-1")
        right.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        left.set_ylim(bottom=1)  # The least that coherence can be.
        left.legend(title="Mean ± deviation over seeds", loc="lower right")
        right.legend(title="Each run", loc="center left", bbox_to_anchor=(1, 0.5))
        _save(sheet, path)


def table1_text(result: Record) -> str:
    """Lay out Table 1 in Markdown, and then say how far its methods differ."""
    columns = [result, *filter(None, [result.get("also")])]
    about = [f"{column['data']}: " * (len(columns) > 1) for column in columns]
    scores = [
        (f"{prefix}Top-{top[-1]} (%)", [_percent(row[top]) for row in column["rows"]])
        for prefix, column in zip(about, columns, strict=True)
        for top in ("top1", "top5")
        if top in column["rows"][0]
    ]
    names = ["Method", "Seeds", *(name for name, _ in scores), *_EFFORT.values()]
    lines = [names, ["---"] * len(names)]
    for place, row in enumerate(result["rows"]):
        same = [column["rows"][place] for column in columns]
        effort = (
            " and ".join(dict.fromkeys(f"{each[key]:,}" for each in same if key in each))
            for key in _EFFORT
        )
        accuracies = (cells[place] for _, cells in scores)
        lines.append([row["method"], str(row["seeds"]), *accuracies, *effort])
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return table + "".join(
        f"\n{prefix}{_lead_in_words(lead)}\n"
        for prefix, column in zip(about, columns, strict=True)
        for lead in column["leads"]
    )


def _lead_in_words(found: Record) -> str:
    lead = f"{found['method']} minus {found['over']} is {100 * found['lead']:+.1f} points of top-1"
    if found["interval"] is None:
        return f"{lead}. An interval needs seeds whose scores differ."
    low, high = found["interval"]
    verdict = "" if low > 0 or high < 0 else ", so neither is shown to be better"
    return f"{lead} (95% interval over seeds: {100 * low:+.1f} to {100 * high:+.1f}){verdict}."


def print_result(result: Record) -> None:
    if "crossing_epoch" in result:
        epoch, last = result["crossing_epoch"], len(result["sufficient_shares"])
        meeting = f"at epoch {epoch:,}" if epoch else f"only after epoch {last:,}"
        print(
            f"The bound falls to the observed share {meeting}, with side coherence "
            f"{result['side_coherence']:g}, c0 = {result['c0']:g} and classes counted in "
            f"{result['class_size_in']}."
        )
    elif "proposition" in result:
        print(*_findings(result), sep="\n")
    elif "rows" in result:
        print(table1_text(result), end="")


def _findings(result: Record) -> Iterator[str]:
    for found in result["proposition"]:
        slope, runs = found["coherence_per_layer"], found["runs"]
        low, high = found["interval"]
        trend = "grows" if low > 0 else "falls" if high < 0 else "shows no trend"
        yield (
            f"{found['method']}: the projector is less accurate than the backbone in "
            f"{found['projector_lower_top1']} of {runs} runs, and less coherent in "
            f"{found['projector_lower_coherence']}. The backbone's coherence {trend} with depth: "
            f"{slope:+.2f} a layer (95% interval: {low:+.2f} to {high:+.2f})."
        )


def _percent(spread: Record) -> str:
    return f"{100 * spread['mean']:.1f}" + (
        "" if spread["std"] is None else f" ± {100 * spread['std']:.1f}"
    )


def _save(sheet: Figure, path: Path) -> None:
    with atomic_write(path) as scratch:
        sheet.savefig(scratch, format="png", dpi=130)
