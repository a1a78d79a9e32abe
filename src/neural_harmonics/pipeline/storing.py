"""Writing the runs that are made without training. Each changes all at once, or not at all."""

import filecmp
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

from neural_harmonics.display.page import report_page
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import (
    PathLike,
    atomic_write,
    require_not_replaced,
    require_writable,
    write_bytes,
)
from neural_harmonics.logs import logger, warn_on_failure
from neural_harmonics.models.backbones.levelled import LevelledNet
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.lazy import facts_for_run
from neural_harmonics.models.opening import EncoderLike
from neural_harmonics.models.storage import save_encoder, stored_preprocessing
from neural_harmonics.pipeline.earlier import warn_of_losses
from neural_harmonics.runs.files import (
    ADAPTATION_FILE,
    AGREEMENT_FILE,
    CLASSIFIER_FILE,
    CONFIG_FILE,
    DETECTION_FILE,
    ENCODER_FILE,
    GRAPH_FILE,
    GRAPH_FILES,
    MISTAKES_FILE,
    PROBE_FILE,
    PROBE_FILES,
    REPLACED_FOLDER,
    REPORT_FILE,
    UNTRAINED_FILE,
    Record,
    read_record,
    stored_digest,
    write_config,
    write_record,
)
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.runs.history import RunHistory

# The files of a run besides its encoder, by name: JSON records, and the classifier's bytes.
Files = Mapping[str, Record | bytes]


def claim_run(out: PathLike, overwrite: bool, *inputs: EncoderLike | None) -> RunFolder:
    """Refuse the folder for a new run before the work."""
    path = Path(out).expanduser()
    require_not_replaced(path, (e.run if isinstance(e, BaseEncoder) else e for e in inputs))
    with RunFolder(path, overwrite=overwrite, resume=None) as folder:
        folder.open()
    return folder


def require_free(run: Path) -> None:
    """Refuse before the work, if a classifier could not be added to this run."""
    require_writable(run, "Give another folder for the classifier, as --out.")
    RunFolder(run, overwrite=False, resume=None).require_unlocked()


def is_home(out: PathLike, encoder: EncoderLike | None) -> bool:
    """Whether `out` is the run that the encoder is stored in."""
    run = encoder.run if isinstance(encoder, BaseEncoder) else encoder
    paths = [Path(each).expanduser() / ENCODER_FILE for each in (out, run) if each is not None]
    return len(paths) == 2 and all(map(Path.exists, paths)) and paths[0].samefile(paths[1])


def holds(run: Path, encoder: Encoder) -> bool:
    """Whether the run's file is still this encoder. Either may have changed since it was loaded."""
    stored, own = stored_preprocessing(run), encoder.preprocessing
    is_alike = stored.decoding_as(own).to_json() == own.to_json()
    return is_alike and stored_digest(run) == encoder.weights_digest()


def store_fitted(
    run: Path, overwrite: bool, encoder: Encoder, files: Files, graph: Callable[[], Graph | None]
) -> None:
    """Add a classifier or a detector to its encoder's own run, or else write a new run."""
    if is_home(run, encoder) and (not overwrite or holds(run, encoder)):
        store_classifier(run, encoder, files, graph())
    else:
        store_run(claim_run(run, overwrite), encoder, files, graph())


def store_run(
    folder: RunFolder, encoder: Encoder, files: Files, graph: Graph | None = None
) -> None:
    """Write a whole new run, which becomes the encoder's. A replaced classifier is kept."""
    run, kept = folder.path, None
    with folder.replaced(keeps_classifiers=CLASSIFIER_FILE in files) as staged:
        about = {
            "backbone": encoder.backbone_config.option,
            "image_size": encoder.preprocessing.size,
        }
        origin = encoder.origin if encoder.adaptation else encoder.name
        write_config(staged / CONFIG_FILE, {"init": origin, **about})
        save_encoder(encoder, staged / ENCODER_FILE)
        _write_graph(staged, graph, encoder, staged)
        if encoder.adaptation:
            _write_adaptation(staged, encoder, encoder.adaptation)
        _write(staged, files)
        if CLASSIFIER_FILE in files:
            kept = _keep_classifier(run, staged)
        page = None
        with warn_on_failure("Writing the report"):
            page = report_page(replace(RunHistory.read(staged), folder=run))
        _write(staged, {REPORT_FILE: page} if page else {})
    encoder.run = run.absolute()
    if kept:
        logger.warning(
            f"The earlier classifier is kept in {kept}, with thumbnails of its mistakes. Delete "
            f"{kept.parent} if this run must not hold those images."
        )


def store_classifier(run: Path, encoder: Encoder, files: Files, graph: Graph | None) -> None:
    """Put a classifier and its scores in the run that holds its encoder."""
    with RunFolder(run, overwrite=False, resume=None).updated(
        [*PROBE_FILES, *GRAPH_FILES, REPORT_FILE]
    ) as staged:
        if not holds(run, encoder):
            raise HarmonicsError(
                f"{run} holds other weights or sizes than this encoder has, so the classifier "
                "would not work there. Save it in another folder."
            )
        _write(staged, files)
        _write_graph(staged, graph, encoder, run)
        kept, page = _keep_classifier(run, staged), None
        with warn_on_failure("Writing the report"):
            scores, mistakes = (read_record(staged / name) for name in (PROBE_FILE, MISTAKES_FILE))
            history = replace(RunHistory.read(run), probe=scores, mistakes=mistakes)
            page = report_page(replace(history, detection=read_record(staged / DETECTION_FILE)))
        _write(staged, {REPORT_FILE: page} if page else {})
    if kept:
        logger.info(f"The earlier classifier is kept in {kept}.")


def store_agreement(run: Path, agreement: Record) -> RunHistory:
    with RunFolder(run, overwrite=False, resume=None).updated([]) as staged:
        history = replace(RunHistory.read(run), agreement=agreement)
        _write(staged, {AGREEMENT_FILE: agreement, REPORT_FILE: report_page(history)})
    return history


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        if isinstance(content, bytes):
            write_bytes(folder / name, content)
        else:
            write_record(folder / name, content)


def _write_graph(folder: Path, graph: Graph | None, encoder: Encoder, run: Path) -> None:
    if graph:
        write_bytes(folder / GRAPH_FILE, graph.to_bytes(facts_for_run(encoder, run / ENCODER_FILE)))


def _write_adaptation(folder: Path, encoder: Encoder, adaptation: Record) -> None:
    write_record(folder / ADAPTATION_FILE, adaptation)
    if adaptation["choice"] and isinstance(encoder.backbone, LevelledNet):
        inner = encoder.backbone.summariser
        save_encoder(encoder.with_backbone(inner.network, inner.config), folder / UNTRAINED_FILE)


def _keep_classifier(run: Path, staged: Path) -> Path | None:
    """Copy the old classifier aside with its scores, and its graphs and encoder if those go too."""

    def is_lost(name: str) -> bool:
        old, new = run / name, staged / name
        return old.exists() and not (new.exists() and filecmp.cmp(old, new, shallow=False))

    if not is_lost(CLASSIFIER_FILE):
        return None
    names = [name for name in PROBE_FILES if (run / name).exists()]
    names += filter(is_lost, GRAPH_FILES)
    if (staged / ENCODER_FILE).exists() and is_lost(ENCODER_FILE):
        names += filter(is_lost, [ENCODER_FILE, UNTRAINED_FILE, ADAPTATION_FILE, CONFIG_FILE])
    places = (Path(REPLACED_FOLDER, str(number)) for number in count(1))
    place = next(place for place in places if not (run / place).exists())
    for name in names:
        with atomic_write(staged / place / name) as scratch:
            shutil.copyfile(run / name, scratch)
    warn_of_losses(run, staged)
    return run / place
