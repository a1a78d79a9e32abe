"""From a sweep's records to the numbers of Table 1 and Figure 2."""

from collections.abc import Sequence
from statistics import fmean, stdev, variance

from scipy.stats import linregress, t, ttest_ind

from neural_harmonics.runs.files import Record

_MEASURES = ("top1", "top5", "coherence", "effective_rank")
_EFFORT = ("views", "batch_size", "steps")


def table_rows(records: Sequence[Record]) -> list[Record]:
    """Return one row for each method, with the untrained network last."""
    methods = sorted(dict.fromkeys(r["method"] for r in records), key="untrained".__eq__)
    return [_table_row([r for r in records if r["method"] == method]) for method in methods]


def _table_row(runs: Sequence[Record]) -> Record:
    effort = {name: round(fmean(run[name] for run in runs)) for name in _EFFORT if name in runs[0]}
    return {"method": runs[0]["method"], **_spreads([run["backbone"] for run in runs]), **effort}


def leads(records: Sequence[Record]) -> list[Record]:
    """Return the first method's lead in top-1 over each other, with Welch's interval over seeds."""
    scores: dict[str, list[float]] = {}
    for record in records:
        scores.setdefault(record["method"], []).append(record["backbone"]["top1"])
    (first, ours), *others = (pair for pair in scores.items() if pair[0] != "untrained")
    return [{"method": first, "over": other, **_lead(ours, theirs)} for other, theirs in others]


def _lead(ours: Sequence[float], theirs: Sequence[float]) -> Record:
    lead, both = fmean(ours) - fmean(theirs), (ours, theirs)
    if min(map(len, both)) < 2 or not any(map(variance, both)):
        return {"lead": lead, "interval": None}
    interval = ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    return {"lead": lead, "interval": [*map(float, interval)]}


def _interval(estimate: float, error: float, freedom: float) -> list[float]:
    """Student's, at 95%. With a few seeds it is far wider than two standard errors."""
    reach = float(t.ppf(0.975, freedom)) * error
    return [estimate - reach, estimate + reach]


def depth_rows(records: Sequence[Record]) -> list[Record]:
    """Return one row for each method, depth and layer."""
    return [
        {"method": method, "depth": depth, "layer": layer}
        | _spreads([r[layer] for r in records if (r["method"], r["depth"]) == (method, depth)])
        for method, depth in dict.fromkeys((r["method"], r["depth"]) for r in records)
        for layer in ("backbone", "projector")
    ]


def proposition(records: Sequence[Record]) -> list[Record]:
    """Gather the evidence on the three parts of Proposition 4.3, for each method."""
    found = []
    for method in dict.fromkeys(record["method"] for record in records):
        runs = [record for record in records if record["method"] == method]
        line = linregress([r["depth"] for r in runs], [r["backbone"]["coherence"] for r in runs])
        lower = {
            f"projector_lower_{measure}": sum(
                r["projector"][measure] < r["backbone"][measure] for r in runs
            )
            for measure in ("top1", "coherence")
        }
        slope, error = float(line.slope), float(line.stderr)
        trend = {"coherence_per_layer": slope, "standard_error": error}
        interval = _interval(slope, error, len(runs) - 2)
        found.append({"method": method, "runs": len(runs), **lower, **trend, "interval": interval})
    return found


def _spreads(scores: Sequence[Record]) -> Record:
    """Return each measure's mean and sample deviation. One seed gives no deviation."""
    columns = {name: [score[name] for score in scores] for name in _MEASURES if name in scores[0]}
    return {"seeds": len(scores)} | {
        name: {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None}
        for name, values in columns.items()
    }
