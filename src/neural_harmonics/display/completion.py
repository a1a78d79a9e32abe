"""What `complete` did, in words."""

from typing import Any

from neural_harmonics.console import listed

# A smaller gain on column means than this share is not worth having.
_LEAST_GAIN = 0.05
_FEW_CELLS = 200


def print_completion(result: dict[str, Any]) -> None:
    print(f"Filled {result['filled']:,} cells from a model of rank {result['rank']}.")
    error, baseline = result["error"], result["baseline_error"]
    if error is None:
        print("There are too few numbers to hold any out, so the error is unknown.")
    else:
        print(
            f"Error on {result['held_out']:,} held-out cells, in standard deviations of a column: "
            f"{error:.2f}. Column means give {baseline:.2f}."
            + " From so few cells these are rough."
            * (result["held_out"] < _FEW_CELLS)
        )
        if error > (1 - _LEAST_GAIN) * baseline:
            print(
                "The columns say little about each other: this is hardly better than their means."
            )
    if guesses := [f"line {cell['line']} ({cell['column']})" for cell in result["guesses"]]:
        print(
            f"{len(guesses):,} of the filled cells are little more than guesses: {listed(guesses)}."
        )
    for kind in ("lines", "columns"):
        if empty := result[f"empty_{kind}"]:
            print(f"These {kind} have no number, and stay empty: {listed(empty)}.")
