"""How soon the labelling page shows images, answers a label, and predicts afresh.

    python benchmarks/labelling.py RUN DATA

DATA's own classes stand in for the person, who labels from the first moment, while the server is
still reading. The features are cached beforehand.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from measuring import HARMONICS

import neural_harmonics as nh

LABELS, SECONDS_A_LABEL = 60, 1.0


def ask(address: str, body: dict | None = None) -> dict:
    data = body and json.dumps(body).encode()
    with urlopen(Request(address, data, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)


@contextmanager
def serving(
    words: Sequence[object], variables: dict[str, str] | None = None
) -> Iterator[tuple[str, int]]:
    """Run `harmonics` with these words. Give the page's address and the server's process id."""
    command = [sys.executable, *HARMONICS, *map(str, words), "--browser", "false", "--quiet"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server.pid
        finally:
            server.kill()


def await_first_image(page: str) -> dict:
    while not (state := ask(f"{page}state"))["offered"]:
        time.sleep(0.1)
    urlopen(f"{page}images/{state['offered'][0]['index']}/large").read()
    return state


def sit(page: str, truth: list[str], start: float) -> None:
    state = await_first_image(page)
    first, settled = time.perf_counter() - start, None
    answers, waiting, predictions = [], {}, []
    while len(answers) < LABELS or waiting or not settled:
        if (
            len(answers) < LABELS
            and time.perf_counter() > start + first + len(answers) * SECONDS_A_LABEL
        ):
            image, sent = state["offered"][0]["index"], time.perf_counter()
            change = {"index": image, "label": truth[image], "was": None}
            state = ask(f"{page}labels", {"changes": [change], "reason": state["reason"]})
            answers.append(time.perf_counter() - sent)
            if len(state["classes"]) > 1:
                waiting[state["version"]] = sent
        time.sleep(0.1)
        state = ask(f"{page}state")
        for version in [v for v in waiting if v <= (state["predicted_version"] or 0)]:
            predictions.append(time.perf_counter() - waiting.pop(version))
        settled = settled or (state["stage"] is None and time.perf_counter() - start)
    print(
        f"| {len(truth):,} | {first:.1f} "
        f"| {1000 * np.median(answers):.0f} ({1000 * max(answers):.0f}) "
        f"| {np.median(predictions):.1f} ({max(predictions):.1f}) | {settled:.0f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("data")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        truth = nh.load(given.run).features(given.data).labels
        words = "label", given.run, given.data, "--labels", Path(scratch, "labels.csv")
        start = time.perf_counter()
        with serving(words) as (page, _):
            sit(page, truth, start)
