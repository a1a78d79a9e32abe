"""`harmonics search`."""

import os
from pathlib import Path
from typing import Annotated, Any

from numpy.typing import NDArray

from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.matches import MatchRecord
from neural_harmonics.errors import require
from neural_harmonics.features.features import require_id
from neural_harmonics.files import PathLike
from neural_harmonics.models.opening import EncoderLike, EncoderOptions, open_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.opening import divide_options, settled_features


@validate_arguments
def search(
    run: EncoderLike,
    data: Data,
    *,
    like: PathLike | NDArray[Any],
    count: int = 10,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> list[MatchRecord]:
    """List the images that are most like one image.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        data: The images to search, in any form that fit takes. Every split is searched.
        like: An image file, or else the id of one of the images. From Python, also an array
            (H, W) or (H, W, C).
        count: How many to list.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.

    Returns:
        What `--json` prints: for each image its `id`, its `similarity` and any `label`.
    """
    require(count >= 1, "count", count, "1 or more")
    dataset, of_encoder = divide_options(data, None, options)
    encoder, opened = open_encoder(run, of_encoder).open(dataset, uses_labels=False)
    if isinstance(like, str | os.PathLike) and not Path(like).expanduser().is_file():
        require_id(os.fspath(like), opened.contents.whole())  # Before the slow work.
    matches = settled_features(encoder, dataset).search(like, count)
    return [{"id": m.id, "similarity": m.similarity, "label": m.label} for m in matches]
