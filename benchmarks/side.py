"""One checkout's side of `accuracy.py`, which starts this with that checkout on its path.

    python benchmarks/side.py POOL TESTS OUT TABLE...

For each table of labels, it leaves a table of predictions with the same name in OUT.
"""

import argparse
import tempfile
from pathlib import Path

import neural_harmonics as nh

MODEL = "facebook/dinov2-small"


def make_classifier(pool: Path, labels: Path, run: Path) -> None:
    """As the checkout's own manual says, with every default."""
    if hasattr(nh, "fit"):
        nh.fit(pool, run, labels=labels)
    else:
        nh.adapt(MODEL, pool, run, labels=labels)
        nh.probe(run, pool, labels=labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("pool", "tests", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    given = parser.parse_args()
    for table in given.tables:
        with tempfile.TemporaryDirectory() as scratch:
            make_classifier(given.pool, table, run := Path(scratch, "run"))
            nh.predict(run, given.tests, given.out / table.name)
