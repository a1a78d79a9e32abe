"""`harmonics label`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, cast

from filelock import FileLock, Timeout

from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.errors import HarmonicsError, counted, require
from neural_harmonics.files import PathLike, cache_root, digest_of
from neural_harmonics.logs import logger
from neural_harmonics.models.opening import (
    EncoderLike,
    EncoderOptions,
    default_unless,
    open_encoder,
)
from neural_harmonics.options import convert, validate_arguments
from neural_harmonics.pipeline.opening import divide_options
from neural_harmonics.runs.locking import acquire, advice_if_stale
from neural_harmonics.web.server import listening, serve
from neural_harmonics.web.session import Session


@validate_arguments
def label(
    run: EncoderLike | Data | None = None,
    data: Data | None = None,
    *,
    labels: PathLike,
    encoder: EncoderLike | None = None,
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
        run: The same as `encoder`, and may be left out. From Python, a single argument is `data`.
        data: Images in any form that fit takes. None is offered from a test split.
        labels: A .csv or .tsv file for the labels. If it exists, its rows and columns are kept.
        encoder: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. By default facebook/dinov2-small, which is downloaded once.
            From Python, also an `Encoder`.
        port: The port to listen on. 0 means any that is free.
        browser: Whether to open the page: true or false.
        max_images: Offer images from a random sample of this many, and complete labels over it.
        seed: Fixes that sample.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.
    """
    if data is None:
        require(run is not None, "data", data, "some images")
        data = cast(Data, run)
    elif run is not None:
        require(encoder is None, "encoder", encoder, "left out if one comes before the data")
        encoder = cast(EncoderLike, run)
    require(isinstance(labels, str | os.PathLike), "labels", labels, "one table")
    require(0 <= port < 2**16, "port", port, "from 0 to 65,535")
    require(max_images >= 1, "max_images", max_images, "1 or more")
    require(seed >= 0, "seed", seed, "0 or more")
    table, opens_page = Path(labels).expanduser(), convert("browser", browser, bool)
    with _alone_with(table), listening(port) as listener:
        dataset, of_encoder = divide_options(data, table, options)
        session = Session(
            open_encoder(default_unless(encoder), of_encoder), dataset, max_images, seed
        )
        serve(session, listener, opens_page)
        logger.info(f"{table} has {counted(len(session.editor.now.labels), 'label')}.")


@contextmanager
def _alone_with(table: Path) -> Iterator[None]:
    (folder := cache_root() / "locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / digest_of([str(table.resolve())]))
    try:
        held = acquire(lock, timeout=0)
    except Timeout:
        raise HarmonicsError(
            f"Another harmonics label is using {table}. Open its page, or stop it."
            + advice_if_stale(lock)
        ) from None
    with held:
        yield
