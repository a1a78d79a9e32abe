"""`harmonics label`."""

import logging
import os
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits
from waitress.server import create_server

from neural_harmonics.commands.predict import predict
from neural_harmonics.data.dataset import Data, Dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.editing import LabelFile
from neural_harmonics.data.options import DataOptions
from neural_harmonics.errors import HarmonicsError, counted, require
from neural_harmonics.files import PathLike, cache_root, digest_of
from neural_harmonics.logs import logger
from neural_harmonics.models.opening import EncoderLike, EncoderOptions
from neural_harmonics.options import convert, validate_arguments
from neural_harmonics.pipeline.classifier import Classifier
from neural_harmonics.pipeline.opening import divide_options, open_encoder
from neural_harmonics.runs.files import REPLACED_FOLDER
from neural_harmonics.web.images import Images
from neural_harmonics.web.server import HOST, create_app
from neural_harmonics.web.session import Session

_REQUEST_THREADS = 8


@validate_arguments
def label(
    run: EncoderLike,
    data: Data,
    *,
    labels: PathLike,
    port: int = 0,
    browser: bool = True,
    max_images: int = 5000,
    seed: int = 0,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> None:
    """Label a few images in the browser, and watch the rest fill in.

    It serves a page to this machine alone, until Ctrl-C. Each label is written to the table at
    once.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        data: Images in any form that fit takes. None is offered from a test split.
        labels: A .csv or .tsv file for the labels. If it exists, its rows and columns are kept.
        port: The port to listen on. 0 means any that is free.
        browser: Whether to open the page: true or false.
        max_images: Offer images from a random sample of this many, and complete labels over it.
        seed: Fixes that sample.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.
    """
    require(isinstance(labels, str | os.PathLike), "labels", labels, "one table")
    require(0 <= port < 2**16, "port", port, "from 0 to 65,535")
    require(max_images >= 1, "max_images", max_images, "1 or more")
    require(seed >= 0, "seed", seed, "0 or more")
    table, opens_page = Path(labels).expanduser(), convert("browser", browser, bool)
    with _alone_with(table), _listening(port) as listener:
        labelled, of_encoder = divide_options(data, table, options)
        encoder = open_encoder(run, of_encoder)
        stated = labelled.stated(encoder.reading)
        require(not stated.label_pattern, "label_pattern", stated.label_pattern, "left out")
        # The page reads the table itself, so the images are listed without it or its patterns.
        encoder, opened = encoder.open(labelled.without_tables(), is_quiet=True)
        file = LabelFile(table, dataset := opened.contents, stated)
        logger.info(f"{dataset.describe()[0]} {table} has {counted(len(file.labels), 'label')}.")
        if 0 < (grouped := len(file.values["group"])) < len(dataset.whole().ids):
            logger.warning(f"Only the {counted(grouped, 'image')} with a group can be labelled.")
        encoder = encoder.settled_on(dataset.whole())

        classifier = Classifier(encoder, target="classes", max_images=max_images, seed=seed)
        save = _saver(classifier, encoder.run, labelled)
        session = Session(
            Images(dataset, encoder), file, save, max_images, seed, stated.group_pattern
        )
        token = secrets.token_urlsafe(16)
        app = create_app(session, token, {"data": dataset.name, "table": str(table)})
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of images is a queue.
        server = create_server(app, sockets=[listener], threads=_REQUEST_THREADS)
        # The limit is global, and threads that set and restore it would undo each other's.
        with threadpool_limits(1, "blas"), closing(session), closing(server):
            session.advisor.start()
            _announce(listener.getsockname()[1], token, opens_page)
            server.run()  # It returns at Ctrl-C.
        logger.info(f"{table} has {counted(len(file.labels), 'label')}.")


@contextmanager
def _alone_with(table: Path) -> Iterator[None]:
    (folder := cache_root() / "locks").mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / digest_of([str(table.resolve())])).acquire(timeout=0)
    except Timeout:
        raise HarmonicsError(
            f"Another harmonics label is using {table}. Open its page, or stop it."
        ) from None
    with held:
        yield


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise HarmonicsError(
            f"Cannot listen on port {port}: {cause}. Choose another --port."
        ) from error


def _announce(port: int, token: str, opens_page: bool) -> None:
    print(address := f"http://{HOST}:{port}/{token}/", flush=True)
    logger.info(
        "Open that address, and press Ctrl-C here when you are done. From another machine, first "
        f"run: ssh -L {port}:{HOST}:{port} USER@THIS-MACHINE"
    )
    # Over SSH, Python would start a text browser in the terminal.
    if opens_page and "SSH_CONNECTION" not in os.environ:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()


def _saver(classifier: Classifier, home: Path | None, labelled: Dataset) -> Callable[[], list[str]]:
    """The page's button, which does what `fit` and `predict` do."""
    (table,) = labelled.tables

    @cache
    def unused(ending: str, suffix: str) -> Path:
        """One sitting replaces only its own files."""
        names = (f"{table.stem}-{ending}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(path for path in map(table.with_name, names) if not path.exists())

    def save() -> list[str]:
        folder, out = home or unused("run", ""), unused("predictions", ".csv")
        classifier.fit(Dataset(labelled)).save(folder, overwrite=True)  # It reads the table anew.
        predict(classifier, labelled.without_tables(), out, overwrite=True)
        places = f"The classifier is in {folder}, and its predictions are in {out}."
        if (folder / REPLACED_FOLDER).exists():
            places += f" Earlier classifiers are kept in {folder / REPLACED_FOLDER}."
        return [str(classifier.evaluation_).splitlines()[0], places]

    return save
