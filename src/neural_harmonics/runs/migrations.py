"""Bringing what earlier releases stored up to date, as it is read. No file is rewritten.

The rest of the package sees only today's form of each file. An encoder's formats differ only in
which networks and fields they may hold, and a field that is absent has its default.
"""

from dataclasses import asdict
from typing import Any

# A stored JSON object, whose keys depend on the file and on the release that wrote it.
Record = dict[str, Any]


def options(stored: Record) -> Record:
    """A trained run's options, with those added since set to what that run did."""
    added = {"last_blocks": "all", "norm_rate": 1.0, "projector_optimizer": "adamw"}
    added |= {"orientation": 0.0}
    return added | stored if "method" in stored else stored


def classifier(header: Record, usual: Record) -> Record:
    """Before format 4, features were made in the encoder's `usual` way, but for tiles and bands."""
    if header["format"] >= 4:
        return header
    fingerprint = usual | {"reading": header.get("data", {})}
    return {"target": "classes", "values": None, "fingerprint": fingerprint, **header}


def adaptation(stored: Record) -> Record:
    """An early one judged its choice on the labels that had made it."""
    return {"held_out": stored["candidates"][stored["choice"]], **stored}


def scores(stored: Record) -> Record:
    """The first probe.json had no classifier's score, and later ones lacked a few of its keys."""
    if "classifier" in stored:
        added: Record = {"groups": None, "neighbouring_tiles": False, "balanced": False}
        added |= {"test_copies": 0, "block_size": None}
        stored["classifier"] = added | stored["classifier"]
    if "linear" in stored and "regressions" not in stored.get("classifier", {}):
        for baseline in stored["baselines"].values():
            if "lead" not in baseline:
                from neural_harmonics.metrics.intervals import lead_between

                shares = {k: (stored[k]["top1"], baseline[k]["top1"]) for k in ("linear", "knn")}
                count = stored["test_images"]
                baseline["lead"] = {k: asdict(lead_between(*shares[k], count)) for k in shares}
    return stored
