"""kNN accuracy against wall-clock time on CIFAR-10, for our defaults and for lightly, in turn.

    python benchmarks/race.py TRAIN TEST --out race
    python benchmarks/race.py TRAIN TEST --out race --seconds 60 300 --network resnet18 --workers 15

Each of our points is a whole call of `train`, with its compiling, checks and report. lightly's are
from one run of the longest budget. Both start from decoded images, and scoring is not timed.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from judging import Course
from peer import METHODS, Peer, Settings

from neural_harmonics.display.charts import COLOURS, GREY, figure
from neural_harmonics.hardware import pick_device

OURS, THEIRS = "neural-harmonics", "lightly"
Point = tuple[float, float]


def race_ours(
    course: Course, budgets: list[float], device: torch.device, out: Path
) -> Iterator[Point]:
    for seconds in budgets:
        yield course.run_ours(out / f"{seconds:g}s", minutes=seconds / 60, device=str(device))


def race_lightly(course: Course, budgets: list[float], peer: Peer) -> Iterator[Point]:
    marks = list(budgets)
    for seconds in peer.train(course.seen, budgets[-1]):
        if seconds >= marks[0]:
            marks.pop(0)
            yield seconds, course.accuracy(peer.embed)


def plot(curves: dict[str, list[Point]], budgets: list[float], path: Path) -> None:
    with figure(6.4, 3.6) as drawing:
        axes = drawing.subplots()
        axes.axhline(100 * curves[THEIRS][-1][1], color=GREY, linestyle=":", linewidth=1)
        for (name, points), colour in zip(curves.items(), COLOURS, strict=False):
            seconds, percent = [s for s, _ in points], [100 * accuracy for _, accuracy in points]
            axes.plot(seconds, percent, "o-", color=colour, label=name)
            for place in zip(seconds, percent, strict=True):
                axes.annotate(
                    f"{place[1]:.1f}", place, (0, 6), textcoords="offset points", ha="center"
                )
        axes.set(xscale="log", xlabel="seconds", ylabel="kNN accuracy on CIFAR-10 (%)")
        axes.set_xticks(budgets, [f"{seconds:g}" for seconds in budgets])
        axes.minorticks_off()
        axes.margins(y=0.1)
        axes.legend(loc="lower right")
        drawing.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--seconds", type=float, nargs="+", default=[15, 27, 120, 600])
    parser.add_argument("--out", type=Path, required=True, help="for our runs and race.png")
    parser.add_argument("--device", default="auto")
    lightly = parser.add_argument_group("lightly's settings, which peer_tuning.py chooses")
    lightly.add_argument("--method", choices=METHODS, default="simclr")
    lightly.add_argument("--network", default="wide")
    lightly.add_argument("--rate", type=float, default=3e-3)
    lightly.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    course, budgets = Course.open(given.train, given.test), sorted(given.seconds)
    device = pick_device(given.device)
    peer = Peer(Settings(given.method, given.network, given.rate, given.workers), device)

    print("| Contender | Seconds | kNN accuracy |\n|---|---|---|")
    curves: dict[str, list[Point]] = {OURS: [], THEIRS: []}
    for name, points in [
        (OURS, race_ours(course, budgets, device, given.out)),
        (THEIRS, race_lightly(course, budgets, peer)),
    ]:
        for seconds, accuracy in points:
            curves[name].append((seconds, accuracy))
            print(f"| {name} | {seconds:.1f} | {accuracy:.2%} |", flush=True)
    passed = [seconds for seconds, accuracy in curves[OURS] if accuracy >= curves[THEIRS][-1][1]]
    when = f"in {passed[0]:.1f} s" if passed else "in none of these runs"
    print(f"We reach lightly's last accuracy {when}.")
    plot(curves, budgets, given.out / "race.png")


if __name__ == "__main__":
    main()
