"""The results of `diagnose`, `rank`, `complete` and `report`, in words for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from rich import box
from rich.console import Console
from rich.table import Table

from neural_harmonics.errors import abbreviate
from neural_harmonics.metrics.diagnosis import Diagnosis

if TYPE_CHECKING:  # The other printers should not wait for pyarrow.
    from neural_harmonics.tables.filling import Completion

_Measure = Literal[
    "rows", "columns", "effective_rank", "centred_effective_rank", "coherence", "coherence_q99",
    "stable_rank", "nesum", "condition_number", "alpha_req", "self_cluster",
]  # fmt: skip
_TITLES: dict[_Measure, str] = {
    "rows": "Rows",
    "columns": "Columns",
    "effective_rank": "Effective rank",
    "centred_effective_rank": "  centred",
    "coherence": "Coherence",
    "coherence_q99": "  at the 99th centile",
    "stable_rank": "Stable rank",
    "nesum": "NESum",
    "condition_number": "Condition number",
    "alpha_req": "α-ReQ, ranks 1–100",
    "self_cluster": "Self-cluster",
}
_LIMITS = (
    "These numbers can show a fault, but not quality: noise and untrained networks have a high "
    "rank too. To rank the files, give a published model's embeddings as --against."
)
_ON_AGREEMENT = (
    "Higher agreement usually means higher accuracy from a few labels. It favours encoders that "
    "were made from the --against model, and cannot say whether one beats that model. Only labels "
    "settle that, with harmonics probe."
)
# A smaller gain on column means than this share is not worth having.
_LEAST_GAIN = 0.05
_FEW_CELLS = 200


def print_rows(rows: Sequence[Sequence[str]], names: int = 1) -> None:
    """Print a table, header first. Its first `names` columns hold text, and the rest numbers."""
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD)
    for place, title in enumerate(rows[0]):
        table.add_column(title, justify="left" if place < names else "right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_diagnoses(diagnoses: list[Diagnosis]) -> None:
    for found in diagnoses:
        print(f"{found['file']}: {found['verdict']}. {found['reason']}")
        if unusual := [f"{row['id']} ({row['leverage']:.1f}×)" for row in found["unusual"][:5]]:
            print(f"  Most unusual, by leverage over the mean: {abbreviate(unusual)}")
    rows = [["", *(found["file"] for found in diagnoses)]]
    for key, title in _TITLES.items():
        rows.append([title, *(_shown(found[key]) for found in diagnoses)])
    if is_ranked := "agreement" in diagnoses[0]:
        rows.append(["Agreement", *(_agreement(found["agreement"]) for found in diagnoses)])
    print_rows(rows)
    if len({found["rows"] for found in diagnoses}) > 1:
        print("The files differ in rows, and coherence and rank grow with those.")
    print(_ON_AGREEMENT if is_ranked else _LIMITS)


class Ranked(TypedDict):
    encoder: str
    agreement: float
    error: float


def print_ranking(ranking: list[Ranked]) -> None:
    best = ranking[0]
    rows = [["Encoder", "Agreement", "Behind the best"]]
    for each in ranking:
        gap = f"{best['agreement'] - each['agreement']:.3f} ± {each['error']:.3f}"
        rows.append([each["encoder"], _agreement(each["agreement"]), "" if each is best else gap])
    print_rows(rows)
    print(_ON_AGREEMENT)


def _agreement(value: float | None) -> str:
    return "the reference" if value is None else f"{value:.3f}"


def _shown(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_completion(result: "Completion") -> None:
    print(f"Filled {result['filled']:,} cells from a model of rank {result['rank']}.")
    error, baseline = result["error"], result["baseline_error"]
    if error is None or baseline is None:
        print("There are too few numbers to hold any out, so the error is unknown.")
    else:
        caveat = " From so few cells these are rough." if result["held_out"] < _FEW_CELLS else ""
        print(
            f"Error on {result['held_out']:,} held-out cells, in standard deviations of a column: "
            f"{error:.2f}. Column means give {baseline:.2f}.{caveat}"
        )
        if error > (1 - _LEAST_GAIN) * baseline:
            print(
                "The columns say little about each other: this is hardly better than their means."
            )
    if guesses := [f"line {cell['line']} ({cell['column']})" for cell in result["guesses"]]:
        print(
            f"{len(guesses):,} of the filled cells are little more than guesses: "
            f"{abbreviate(guesses)}."
        )
    if lines := result["empty_lines"]:
        print(f"These lines have no number, and stay empty: {abbreviate(lines)}.")
    if columns := result["empty_columns"]:
        print(f"These columns have no number, and stay empty: {abbreviate(columns)}.")
    if unfilled := [f"{name} ({count:,})" for name, count in result["unfilled"].items()]:
        print(f"Gaps stay in the columns that are not read as numbers: {abbreviate(unfilled)}.")


def print_verdicts(verdicts: Iterable[Mapping[str, str]]) -> None:
    for verdict in verdicts:
        print("{run}: {verdict}. {reason}\nNext: {next_step}".format_map(verdict))
