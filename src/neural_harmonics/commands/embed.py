"""`harmonics embed`."""

from typing import Annotated, Any

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import labels_if_readable
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.distributed import process_group
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor, Layer
from neural_harmonics.features.precision import Precision
from neural_harmonics.features.writing import EMBEDDING_SUFFIXES, write_embeddings
from neural_harmonics.files import PathLike, fingerprint, nearest_existing
from neural_harmonics.logs import logger
from neural_harmonics.models.opening import EncoderLike, as_encoder
from neural_harmonics.models.storage import weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.writing import output_path


@validate_arguments
def embed(
    run: EncoderLike,
    data: Data,
    out: PathLike,
    *,
    layer: Layer = "backbone",
    dims: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> Floats:
    """Write an embedding of each image, with its id and any label.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an encoder that is already open.
        data: A folder of images, a table of paths, a zip, tar, .npy, .npz, HDF5 or Parquet file,
            or cifar10, cifar100 or fashion-mnist. Every split is embedded.
        out: A .npz, .npy, .parquet or .csv file.
        layer: backbone, projector or harmonics.
        dims: Keep only this many harmonics.
        device: auto, cpu, cuda, cuda:N or mps.
        overwrite: Replace `out` if it exists.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop or pad.
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        The embeddings, mapped from the disk. Under torchrun every process makes the same call, and
            all but the first get an empty array.
    """
    with process_group() as distributed, cache_for(run) as cache:
        path = distributed.on_main(
            lambda: output_path(out, EMBEDDING_SUFFIXES, overwrite, inputs=[data])
        )
        encoder = as_encoder(run, str(distributed.device(device)), image_size, fit)
        reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
        dataset = open_contents(data, *encoder.options_for(options, **reading)).announced()
        dataset.require_apart(path)
        source = dataset.whole()
        labels, encoder = labels_if_readable(source), encoder.for_images(source, **reading)
        extractor = FeatureExtractor(
            encoder, layer, dims, precision=precision, cache=cache, **reading
        )
        if distributed.world_size > 1:
            facts = {
                "their encoder": weights_digest(encoder),
                "their images": fingerprint(source.ids),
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
        rows, embeddings = found.index.rows, found.features
        of_images = LazySequence(len(rows), lambda image: labels[rows[image]])
        distributed.on_main(lambda: write_embeddings(path, embeddings, found.ids, of_images))
        logger.info(
            f"Wrote {len(embeddings):,} embeddings of width {embeddings.shape[1]} to {path}."
        )
    return embeddings
