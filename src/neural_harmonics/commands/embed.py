"""`harmonics embed`."""

from neural_harmonics.array_types import Features
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.distributed import process_group
from neural_harmonics.embeddings.extraction import FeatureExtractor, Layer
from neural_harmonics.embeddings.writing import EMBEDDING_SUFFIXES, write_embeddings
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, fingerprint, nearest_existing
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import load, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.writing import output_path


@validate_arguments
def embed(
    run: PathLike | Encoder,
    data: Data,
    out: PathLike,
    *,
    layer: Layer = "backbone",
    dims: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
) -> Features:
    """Write an embedding of each image, with its id and any label.

    Args:
        run: A folder that train wrote. From Python, also an encoder that is already open.
        data: A folder of images, a table of paths, a .npy, .npz or Parquet file, or cifar10,
            cifar100 or fashion-mnist. Every split is embedded.
        out: A .npz, .npy, .parquet or .csv file.
        layer: backbone, projector or harmonics.
        dims: Keep only this many harmonics.
        device: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` if it exists.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.

    Returns:
        The embeddings, mapped from the disk. Under torchrun every process makes the same call, and
            all but the first get an empty array.
    """
    with process_group() as distributed:
        path = distributed.on_main(lambda: output_path(out, EMBEDDING_SUFFIXES, overwrite))
        encoder = (
            run if isinstance(run, Encoder) else load(run, device=str(distributed.device(device)))
        )
        extractor = FeatureExtractor(
            encoder, layer, dims, stack=stack, max_megapixels=max_megapixels
        )
        source = open_dataset(data).whole()
        labels = source.labels()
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
