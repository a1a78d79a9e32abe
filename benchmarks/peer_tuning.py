"""Choosing lightly's settings for the race, on a split of the training images.

    python benchmarks/peer_tuning.py TRAIN

The method is chosen first, then the rate, and then the network.
"""

import argparse
from dataclasses import replace
from functools import cache

from judging import Course
from peer import METHODS, Peer, Settings

from neural_harmonics.hardware import pick_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("--seconds", type=float, default=120, help="the length of each trial")
    parser.add_argument("--networks", nargs="+", default=["wide", "five-layer"])
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 3e-3, 5e-4, 1e-2])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    course = Course.open(given.train)

    @cache
    def trial(settings: Settings) -> float:
        peer = Peer(settings, pick_device(given.device))
        steps = sum(1 for _ in peer.train(course.seen, given.seconds))
        accuracy = course.accuracy(peer.embed)
        print(f"{settings}: {steps} steps, {accuracy:.1%}", flush=True)
        return accuracy

    best = Settings("simclr", given.networks[0], given.rates[0], given.workers)
    for name, values in [("method", METHODS), ("rate", given.rates), ("network", given.networks)]:
        best = max((replace(best, **{name: value}) for value in values), key=trial)
    print(f"The best is {best}")


if __name__ == "__main__":
    main()
