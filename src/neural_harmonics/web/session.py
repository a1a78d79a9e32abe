"""One sitting of labelling: what the page may ask for, and what it may change."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neural_harmonics.data.labels.editing import Change, LabelFile
from neural_harmonics.data.labels.joining import matched
from neural_harmonics.data.labels.table import is_spreadsheet_error, plain_label
from neural_harmonics.data.sources.splits import TRAIN_NAMES, UNSPLIT
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger, quiet_thread
from neural_harmonics.web.advisor import Advisor, Snapshot
from neural_harmonics.web.images import Images

Json = dict[str, Any]

PAGE_SIZE = 60

_LONGEST_NAME, _MOST_OFFERED, _MOST_FINDINGS, _MOST_IN_A_SET = 100, 40, 48, 8


class ConflictError(HarmonicsError):
    """The page acted on a label that has since been changed elsewhere."""


class NoSuchImageError(Exception):
    """The number is out of range, or its image has not been read."""


@dataclass(frozen=True)
class Filters:
    """Which images to browse. `least` and `most` bound the confidence, and `like` sorts."""

    label: str | None = None
    labelled: bool | None = None
    predicted: str | None = None
    least: float = 0.0
    most: float = 1.0
    novelty: float = 0.0
    order: Literal["name", "sure", "unsure", "novel"] = "name"
    like: int | None = None
    start: int = 0


class Session:
    """`save` fits and stores the classifier, and returns sentences that say where."""

    def __init__(
        self,
        images: Images,
        file: LabelFile,
        save: Callable[[], list[str]],
        most: int,
        seed: int,
        group_pattern: str | None = None,
    ) -> None:
        self.images, self._file, self._save = images, file, save
        self._lock, self._skipped = threading.RLock(), set[int]()
        # In the order that they came, which gives each its key and its colour.
        self._classes = list(file.names)
        self._saving: Json = {"state": "idle", "lines": []}
        self._saver: threading.Thread | None = None
        splits = np.array([name.lower() for name in images.splits])
        self._is_in_training_split = np.isin(splits, (*TRAIN_NAMES, UNSPLIT)) | (
            len({*splits}) == 1
        )
        groups = matched(group_pattern, images.ids) if group_pattern else ()
        self._groups = {image: group for image, group in enumerate(groups) if group}
        self.advisor = Advisor(images, self._snapshot, most, seed)
        if not len(self.advisor.sample):
            raise HarmonicsError(f"{images.dataset.name} has no training images. Point at a split.")

    def close(self) -> None:
        self.advisor.stop()
        if self._saver:
            self._saver.join()
        self._sync()

    def state(self) -> Json:
        advisor, failure = self.advisor, self.advisor.failure
        try:
            self._sync()
        except HarmonicsError as error:
            failure = str(error)
        with self._lock:
            labels, classes, skipped = (
                dict(self._file.labels),
                list(self._classes),
                {*self._skipped},
            )
            version = self._file.version
        found, score, counts = advisor.predictions, advisor.score, Counter(labels.values())
        predicted = (
            dict(
                zip(
                    found.names,
                    np.bincount(found.classes + 1, minlength=len(found.names) + 1)[1:].tolist(),
                    strict=True,
                )
            )
            if found
            else {}
        )
        reason, offered = advisor.offered or ("", [])

        def open_ones(rows: Sequence[int]) -> list[Json]:
            rows = [row for row in rows if row not in labels and row not in skipped]
            return self._describe(rows[:_MOST_OFFERED])

        random = (
            open_ones(advisor.sample[: len(labels) + len(skipped) + _MOST_OFFERED].tolist())
            if reason
            else []
        )
        return {
            "version": version,
            "predicted_version": found and found.version,
            "images": len(self.images.ids),
            "read": int(self.images.is_read.sum()),
            "labelled": len(labels),
            "stage": advisor.stage,
            "failure": failure,
            "restored": self._file.restored,
            "classes": [
                {"name": n, "labelled": counts[n], "predicted": predicted.get(n, 0)}
                for n in classes
            ],
            "reason": reason,
            "offered": open_ones(offered),
            "random": random,
            "score": score
            and {key: score.to_json()[key] for key in ("accuracy", "labels", "neighbouring_tiles")},
            "change": found
            and found.changed is not None
            and {"share": found.changed, "labels": found.over},
            "has_map": advisor.map is not None,
            "has_findings": advisor.findings is not None,
            "saving": self._saving,
        }

    def browse(self, filters: Filters) -> Json:
        advisor, found, count = self.advisor, self.advisor.predictions, len(self.images.ids)
        confidences = found.confidences if found else np.zeros(count)
        novelty, keep = np.nan_to_num(advisor.novelty), self.images.is_read.copy()
        with self._lock:
            labels = dict(self._file.labels)
        if filters.label:
            keep &= np.isin(np.arange(count), [i for i in labels if labels[i] == filters.label])
        if filters.labelled is not None:
            keep &= np.isin(np.arange(count), [*labels], invert=not filters.labelled)
        if filters.predicted:
            keep &= (
                np.array([*found.names, ""])[found.classes] == filters.predicted if found else False
            )
        keep &= (
            (filters.least <= confidences)
            & (confidences <= filters.most)
            & (novelty >= filters.novelty)
        )
        keys = {
            "sure": -confidences,
            "unsure": confidences,
            "novel": -novelty,
            "name": np.zeros(count),
        }
        key = (
            keys[filters.order]
            if filters.like is None
            else -advisor.like(self.require_read(filters.like))
        )
        rows = np.flatnonzero(keep)
        page = rows[np.argsort(key[rows], kind="stable")][max(0, filters.start) :][:PAGE_SIZE]
        return {"total": len(rows), "images": self._describe(page.tolist())}

    def map(self) -> Json:
        if self.advisor.map is None:
            return {"points": []}
        rows, places = self.advisor.map
        keys, described = ("index", "label", "predicted"), self._describe(rows.tolist())
        pairs = zip(described, places.round(4).tolist(), strict=True)
        return {
            "points": [
                {"x": x, "y": y} | {key: image[key] for key in keys} for image, (x, y) in pairs
            ]
        }

    def findings(self) -> Json:
        doubtful = [
            (row, likely)
            for row, label, likely in self.advisor.doubtful
            if self._file.labels.get(row) == label
        ]
        found: Json = {
            "doubtful": [
                self._describe([row])[0] | {"likely": likely}
                for row, likely in doubtful[:_MOST_FINDINGS]
            ],
            "is_complete": self.advisor.findings is not None,
            "copies": [],
            "outliers": [],
            "counts": {"doubtful": len(doubtful), "copies": 0, "outliers": 0},
        }
        if self.advisor.findings:
            rows, audit = self.advisor.findings
            sets = audit.copies[:_MOST_FINDINGS]
            found["copies"] = [
                self._describe(rows[each[:_MOST_IN_A_SET]].tolist()) for each in sets
            ]
            found["outliers"] = self._describe(rows[audit.outliers[:_MOST_FINDINGS]].tolist())
            found["counts"] |= {"copies": len(audit.copies), "outliers": len(audit.outliers)}
        return found

    def label(self, changes: Sequence[tuple[int, str | None, str | None]], reason: str) -> None:
        """Each is an image, its new label, and the label that the page believes it has."""
        with self._in_step():
            names = {name: self._checked(name) for _, name, _ in changes if name is not None}
            for image, name, was in changes:
                now = self._file.labels.get(self.require_read(image))
                if name and self._lacks_a_group(image):
                    raise HarmonicsError(
                        f"{self.images.ids[image]} has no group, and the other images have one. "
                        "Add it to the table, and then label it."
                    )
                if now not in (was, name):
                    raise ConflictError(
                        f"{self.images.ids[image]} was changed elsewhere, and is now "
                        f"{now or 'unlabelled'}. Your change was not saved."
                    )
            self._file.write(
                {image: Change(name and names[name], reason) for image, name, _ in changes}
            )

    def skip(self, image: int, is_skipped: bool) -> None:
        with self._lock:
            (self._skipped.add if is_skipped else self._skipped.discard)(self.require_read(image))
        self.advisor.wake()

    def add_class(self, name: str) -> None:
        with self._in_step():
            if (name := self._checked(name)) not in self._classes:
                self._classes.append(name)

    def rename(self, old: str, new: str) -> None:
        with self._in_step():
            if old not in self._classes:
                raise ConflictError(f"There is no class {old} any more.")
            if (new := self._checked(new, old)) in self._classes and new != old:
                raise HarmonicsError(
                    f"There is a class {new} already. To merge, label one as the other."
                )
            if old in self._file.labels.values():
                self._file.rename(old, new)
            self._classes[self._classes.index(old)] = new

    def save(self) -> None:
        def work() -> None:
            try:
                self._saving = {"state": "saved", "lines": self._save(), "version": version}
            except Exception as error:  # The page must say so.
                is_known = isinstance(error, HarmonicsError | OSError)
                self._saving = {
                    "state": "failed",
                    "lines": [str(error) if is_known else repr(error)],
                }
                logger.error(self._saving["lines"][0], exc_info=not is_known)

        with self._in_step():
            if len({*self._file.labels.values()}) < 2:
                raise HarmonicsError("A classifier needs labels of two classes or more.")
            if self._saving["state"] != "saving":
                self._saving, version = {"state": "saving", "lines": []}, self._file.version
                self._saver = threading.Thread(target=work, daemon=True)
                self._saver.start()

    def require_read(self, image: int) -> int:
        if not (0 <= image < len(self.images.ids) and self.images.is_read[image]):
            raise NoSuchImageError("there is none with that number")
        return image

    def _lacks_a_group(self, image: int) -> bool:
        groups = self._groups or self._file.values["group"]
        return bool(groups) and image not in groups

    def _sync(self) -> None:
        with self._in_step():
            pass

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """Hold the table, with any change from elsewhere taken in first."""
        with self._lock, quiet_thread():
            version = self._file.version
            try:
                self._file.sync()
                self._note_classes()
                yield
            except OSError as error:
                raise HarmonicsError(
                    f"{self._file.path} cannot be written: {error.strerror}. The last change was "
                    "not saved, and the earlier labels are safe."
                ) from error
            finally:
                if self._file.version != version:
                    self._note_classes()
                    self.advisor.wake()

    def _note_classes(self) -> None:
        self._classes = list(dict.fromkeys([*self._classes, *self._file.labels.values()]))

    def _snapshot(self) -> Snapshot:
        with self._lock:
            file, is_training = self._file, self._is_in_training_split.copy()
            for image, split in file.values["split"].items():
                is_training[image] = split in TRAIN_NAMES
            groups, reasons = (
                self._groups or dict(file.values["group"]),
                dict(file.values["chosen"]),
            )
            if groups:  # The others could not be scored, or saved.
                is_training &= np.isin(np.arange(len(is_training)), [*groups])
            return Snapshot(
                file.version,
                dict(file.labels),
                groups,
                reasons,
                is_training,
                frozenset(self._skipped),
            )

    def _checked(self, name: str, replacing: str | None = None) -> str:
        """A name that the table will give back as it is, and as a class of its own."""
        if name in self._classes:
            return name
        name = unicodedata.normalize("NFC", " ".join(name.split()))
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
            raise HarmonicsError(
                f"A class needs a name of 1 to {_LONGEST_NAME} visible characters."
            )
        if is_spreadsheet_error(name):
            raise HarmonicsError(f"In a table, {name} means that there is no label.")
        if re.search(r"""[;|]|^['{]""", name):
            raise HarmonicsError("A name cannot have ; or | in it, or start with ' or {.")
        for other in self._classes:
            if other not in (name, replacing) and plain_label(other) == plain_label(name):
                raise HarmonicsError(f"There is a class {other} already.")
        return name

    def _describe(self, rows: Sequence[int]) -> list[Json]:
        found, novelty = self.advisor.predictions, self.advisor.novelty
        return [
            {
                "index": row,
                "id": self.images.ids[row],
                "split": self.images.splits[row],
                "label": self._file.labels.get(row),
                "predicted": found.names[found.classes[row]]
                if found and found.classes[row] >= 0
                else None,
                "confidence": round(float(found.confidences[row]), 3) if found else None,
                "novelty": None if np.isnan(novelty[row]) else round(float(novelty[row]), 3),
            }
            for row in rows
        ]
