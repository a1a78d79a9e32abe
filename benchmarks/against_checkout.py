"""This checkout beside another one: whether they train the same weights, and which is faster.

    git worktree add ../other COMMIT
    python benchmarks/against_checkout.py weights ../other DATA
    python benchmarks/against_checkout.py speed ../other DATA

Both are driven through the command alone, in this environment, so any two commits can be compared.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

THIS = Path(__file__).parents[1]
# Twenty steps are the fewest that end with levelling. FIRST stands for the first run of the list.
SMALL = "--steps 20 --image-size 32 --batch-size 8"
RUNS = [
    *(
        (1, f"--backbone {backbone} --method {method}")
        for backbone in ("swift", "swift_deep", "compact", "resnet18")
        for method in ("rqmin", "vicreg", "simsiam")
    ),
    (1, "--backbone swift --method wmse --optimizer adamw --augment digits"),
    (1, "--recipe cifar10 --backbone compact --method barlow_twins"),
    (1, "--init FIRST"),
    (1, "--init resnet18.a1_in1k --method simsiam"),
    (1, "--init facebook/dinov2-small --method vicreg"),
    (2, "--backbone swift"),
    (2, "--backbone compact --method simsiam"),
    (2, "--init resnet18.a1_in1k --method vicreg"),
]
WEIGHT_FILES = ("untrained.safetensors", "encoder.safetensors")


def harmonics(checkout: Path, *words: str, processes: int = 1) -> None:
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    command = [sys.executable, *torchrun * (processes > 1), "-m", "neural_harmonics", *words]
    variables = {**os.environ, "PYTHONPATH": str(checkout.resolve() / "src")}
    if (ended := subprocess.run(command, env=variables, capture_output=True, text=True)).returncode:
        sys.exit(ended.stderr)


def compare_weights(other: Path, data: str, scratch: Path) -> None:
    print("| Options | Processes | Weights |\n|---|---|---|")
    differ = False
    for number, (processes, options) in enumerate(RUNS):
        found = []
        for name, checkout in {"this": THIS, "other": other}.items():
            run, first = scratch / f"{name}-{number}", scratch / f"{name}-0"
            flags = [str(first) if word == "FIRST" else word for word in shlex.split(options)]
            words = ["train", data, "--out", str(run), *SMALL.split(), *flags]
            harmonics(checkout, *words, processes=processes)
            found.append([(run / file).read_bytes() for file in WEIGHT_FILES])
        differ |= found[0] != found[1]
        outcome = "identical" if found[0] == found[1] else "DIFFERENT"
        print(f"| `{options}` | {processes} | {outcome} |", flush=True)
    sys.exit(differ)


def steps_per_second(checkout: Path, data: str, run: Path, options: str) -> float:
    harmonics(checkout, "train", data, "--out", str(run), "--overwrite", *options.split())
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    first, last = lines[4], lines[-1]
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def milliseconds(checkout: Path, words: str) -> float:
    start = time.perf_counter()
    harmonics(checkout, *words.split())
    return 1000 * (time.perf_counter() - start)


def compare_speed(other: Path, data: str, scratch: Path) -> None:
    measures: dict[str, tuple[int, Callable[[Path], float]]] = {
        f"`{words}`, ms": (21, partial(milliseconds, words=words))
        for words in ("--help", "train --help")
    }
    # The second is so small a step that any cost of the loop itself would show.
    for options in ("--steps 20 --image-size 32", "--steps 300 --image-size 16 --batch-size 4"):
        measure = partial(steps_per_second, data=data, run=scratch, options=options)
        measures[f"`train {options}`, steps a second"] = (5, measure)
    print("| Median and range | This checkout | The other |\n|---|---|---|")
    for name, (rounds, measure) in measures.items():
        # They take turns, so that a machine whose speed drifts treats them alike.
        turns = [(measure(THIS), measure(other)) for _ in range(rounds)]
        cells = [
            f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"
            for values in zip(*turns, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    comparisons = {"weights": compare_weights, "speed": compare_speed}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("data", help="a few hundred colour images, in any form that train takes")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparisons[given.comparison](given.other, given.data, Path(folder))
