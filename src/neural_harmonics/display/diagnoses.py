"""What `diagnose` found, laid out for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from neural_harmonics.console import listed
from neural_harmonics.metrics.diagnosis import Diagnosis

_TITLES = {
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
    "rank too. Only labels settle that, with harmonics probe."
)


def print_diagnoses(diagnoses: list[Diagnosis]) -> None:
    out, table = Console(markup=False, emoji=False, highlight=False), Table("", box=box.SIMPLE_HEAD)
    for found in diagnoses:
        table.add_column(found["file"], justify="right", overflow="fold")
        print(f"{found['file']}: {found['verdict']}. {found['reason']}")
        if unusual := [f"{row['id']} ({row['leverage']:.1f}×)" for row in found["unusual"][:5]]:
            print(f"  Most unusual, by leverage over the mean: {listed(unusual)}")
    for key, title in _TITLES.items():
        table.add_row(title, *(_shown(found[key]) for found in diagnoses))
    out.print(table)
    if len({found["rows"] for found in diagnoses}) > 1:
        print("The files differ in rows, and coherence and rank grow with those.")
    print(_LIMITS)


def _shown(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
