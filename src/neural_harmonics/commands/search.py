"""`harmonics search`."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.classify.linear import scaling
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import labels_if_readable
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.findings import directions
from neural_harmonics.features.precision import Precision
from neural_harmonics.files import PathLike
from neural_harmonics.models.opening import EncoderLike, as_encoder
from neural_harmonics.options import validate_arguments


@validate_arguments
def search(
    run: EncoderLike,
    data: Data,
    *,
    like: PathLike | NDArray[Any],
    count: int = 10,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> list[dict[str, Any]]:
    """List the images that are most like one image.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an encoder that is already open.
        data: The images to search, in any form that train takes. Every split is searched.
        like: An image file, or else the id of one of the images. From Python, also an array
            (H, W) or (H, W, C).
        count: How many to list.
        device: auto, cpu, cuda or cuda:N.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop or pad.
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        What `--json` prints: for each image its `id`, its `similarity` and any `label`.
    """
    require(count >= 1, "count", count, "1 or more")
    encoder = as_encoder(run, device, image_size, fit)
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    source = open_contents(data, *encoder.options_for(options, **reading)).announced().whole()
    name = os.fspath(like) if isinstance(like, str | os.PathLike) else None
    is_an_id = name is not None and not Path(name).expanduser().is_file()
    if is_an_id and {name, str(name).rpartition("#")[0]}.isdisjoint(source.ids):
        raise HarmonicsError(f"{name} is neither a file nor an id like {source.ids[0]}.")
    encoder = encoder.for_images(source, **reading)
    with cache_for(run) as cache:
        extractor = FeatureExtractor(encoder, precision=precision, cache=cache, **reading)
        if not is_an_id:
            given = np.asarray(like)[None] if name is None else [Path(name).expanduser()]
            query = extractor.extract(open_contents(given).whole(), must_line_up=True).features
            require(len(query) == 1, "like", name, "a file of one image")
        found = extractor.extract(source)
    ids, labels, scale = list(found.ids), labels_if_readable(source), scaling(found.features)
    if is_an_id:
        if name not in ids:
            raise HarmonicsError(f"{name} was skipped or has several frames. Name one with #0.")
        query = found.features[[ids.index(name)]]
    similarities = directions(found.features, scale) @ directions(query, scale)[0]
    return [
        {
            "id": ids[row],
            "similarity": min(1.0, float(similarities[row])),
            "label": labels[found.index.rows[row]],
        }
        for row in np.argsort(-similarities, kind="stable")[:count].tolist()
    ]
