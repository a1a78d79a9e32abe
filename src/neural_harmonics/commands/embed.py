"""`harmonics embed`."""

from dataclasses import replace
from typing import Annotated, Any

from neural_harmonics.array_types import Floats
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import labels_if_readable
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.distributed import process_group
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.runtime import Layer
from neural_harmonics.features.writing import EMBEDDING_SUFFIXES, write_embeddings
from neural_harmonics.files import PathLike, digest_of, nearest_existing
from neural_harmonics.logs import logger
from neural_harmonics.models.opening import EncoderLike, EncoderOptions, open_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.opening import divide_options
from neural_harmonics.tables.writing import output_path


@validate_arguments
def embed(
    run: EncoderLike,
    data: Data,
    out: PathLike | None = None,
    *,
    layer: Layer = "backbone",
    dims: int | None = None,
    overwrite: bool = False,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> Floats:
    """Write an embedding of each image, with its id and any label.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        data: Images in any form that fit takes. Every split is embedded.
        out: A .npz, .npy, .parquet or .csv file. From Python it may be left out. The rows then have
            no ids, so no image is skipped, as with `Encoder.embed`.
        layer: backbone, projector or harmonics.
        dims: Keep only this many harmonics.
        overwrite: Replace `out` if it exists.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.

    Returns:
        The embeddings, mapped from the disk. Under torchrun every process makes the same call, and
            all but the first get an empty array.
    """
    dataset, of_encoder = divide_options(data, None, options)
    if out is None:
        return open_encoder(run, of_encoder).embed(dataset, layer=layer, dims=dims)
    with process_group() as distributed:
        path = distributed.on_main(
            lambda: output_path(out, EMBEDDING_SUFFIXES, overwrite, inputs=dataset.inputs)
        )
        of_encoder = replace(of_encoder, device=distributed.device(of_encoder.device))
        encoder, opened = open_encoder(run, of_encoder).open(dataset)
        opened.contents.require_apart(path)
        labels = labels_if_readable(source := opened.contents.whole())
        extractor = encoder.for_images(source).extractor(layer, dims)
        if distributed.world_size > 1:
            facts = {
                "their encoder": encoder.weights_digest(),
                "their images": digest_of(source.ids),
            }
            distributed.require_same({**facts, "layer": layer, "dims": dims})
        # Beside the output, since the system's temporary folder may be small, or held in memory.
        folder = nearest_existing(path.absolute().parent)
        found = extractor.extract_to_disk(source, folder, distributed)
        if path.suffix.lower() == ".npy" and not found.index.lines_up_with(source):
            raise HarmonicsError(
                "A .npy file has no ids, so its rows would not show that files were skipped or "
                "held several images. Write a .npz file instead."
            )
        # Millions of ids and labels are written without ever being held together.
        rows, ids, values = found.index.rows, found.index.ids(source), found.values
        of_images = LazySequence(len(rows), lambda image: labels[rows[image]])
        distributed.on_main(lambda: write_embeddings(path, values, ids, of_images))
        logger.info(f"Wrote {len(values):,} embeddings of width {values.shape[1]} to {path}.")
    return values
