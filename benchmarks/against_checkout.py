"""Whether this checkout and another one train the same weights, byte for byte.

    git worktree add ../other COMMIT
    python benchmarks/against_checkout.py ../other DATA

Both are driven through the command alone, in this environment, so any two commits can be compared.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("data", help="a few hundred colour images, in any form that train takes")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_weights(given.other, given.data, Path(folder))
