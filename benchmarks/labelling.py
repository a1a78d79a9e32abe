"""How soon the labelling page shows its first image and each next one, and what memory it takes.

    python benchmarks/labelling.py DATA --encoder RUN

DATA's own classes stand in for the person, who presses keys in Chromium from the first moment, and
goes on until the server has read and audited every image. The caches start empty. With --listed,
the table has a row for every image. It needs Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from measuring import HARMONICS

import neural_harmonics as nh

FEWEST_LABELS, SECONDS_A_LABEL = 60, 0.5
# From the key's press to the frame in which another picture is drawn.
TIMED_PRESS = """key => new Promise(resolve => {
    const start = performance.now(), drawn = () => resolve(performance.now() - start);
    picture.addEventListener("load", () => requestAnimationFrame(drawn), {once: true});
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""


def state_of(page: str) -> dict:
    with urlopen(f"{page}state") as answer:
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


def await_first_image(page: str) -> None:
    while not (offered := state_of(page)["offered"]):
        time.sleep(0.1)
    urlopen(f"{page}images/{offered[0]['index']}/large").read()


def peak_gigabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e6


def sit(tab, page: str, server: int, truth: dict[str, str], start: float) -> None:
    tab.goto(page)
    waits, times = [], {}
    while len(waits) < FEWEST_LABELS or "audit" not in times:
        tab.wait_for_selector("#skip[aria-disabled=false]")
        state, now = state_of(page), time.perf_counter() - start
        assert not state["failure"], state["failure"]
        reached = {
            "first": True,
            "chosen": state["reason"] != "random",
            "audit": not state["stage"],
        }
        times = {name: now for name in reached if reached[name]} | times
        name = truth[tab.inner_text("#caption").partition(" · ")[0]]
        if key := {each["name"]: each["key"] for each in state["classes"]}.get(name):
            waits.append(tab.evaluate(TIMED_PRESS, key))
        else:
            tab.keyboard.type(f"n{name}\n")
        time.sleep(SECONDS_A_LABEL)
    print(
        f"{len(truth):,} images. The first shows in {times['first']:.1f} s, suggestions begin at "
        f"{times['chosen']:.1f} s, and all is done at {times['audit']:.0f} s.\n"
        f"Over {len(waits)} labels, the next shows in a median {np.median(waits):.0f} ms, with 95% "
        f"within {np.quantile(waits, 0.95):.0f} ms and all within {max(waits):.0f} ms.\n"
        f"The server's memory peaks at {peak_gigabytes(server):.2f} GB."
    )


def main() -> None:
    from playwright.sync_api import sync_playwright

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--listed", action="store_true")
    given, flags = parser.parse_known_args()
    data = nh.Dataset(given.data)
    truth = dict(zip(data.ids, data.labels, strict=True))
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        table = Path(scratch, "labels.csv")
        table.write_text("path,label\n" + "".join(f"{each},\n" for each in truth) * given.listed)
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        variables, start = os.environ | {"HARMONICS_CACHE": scratch}, time.perf_counter()
        with serving(["label", given.data, "--labels", table, *flags], variables) as served:
            sit(tab, *served, truth, start)


if __name__ == "__main__":
    main()
