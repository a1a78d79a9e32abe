"""`harmonics embed`."""

from neural_harmonics.console import say
from neural_harmonics.data.computed import Computed
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.passes import report
from neural_harmonics.data.writing import EMBEDDING_SUFFIXES, write_embeddings
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, fingerprint, nearest_existing
from neural_harmonics.models.embedding import Embeddings, Layer
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.spooling import spool_embeddings
from neural_harmonics.models.storage import digest, load
from neural_harmonics.tables.writing import output_path
from neural_harmonics.team import teamwork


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
) -> Embeddings:
    """Write an embedding of every image, with its id and any label, and return the embeddings.

    The array is mapped from the disk. Under torchrun every process calls this, and all but the
    first get an empty array.

    Args:
        run: A run's folder, or an encoder that is already open.
        data: Anything that `train` takes. Every split is embedded.
        out: A .npz, .npy, .parquet or .csv file.
        layer: backbone, projector or harmonics, as for `Encoder.embed`.
        dims: Keep only this many harmonics.
        device: Where to open `run`: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` if it exists.
        stack: As for `train`. By default, what the run was trained with.
        max_megapixels: Likewise.
    """
    with teamwork() as team:
        path = team.lead(lambda: output_path(out, EMBEDDING_SUFFIXES, overwrite))
        encoder = run if isinstance(run, Encoder) else load(run, device=str(team.device(device)))
        layout = encoder._preprocessing.layout(stack=stack, max_megapixels=max_megapixels)
        source = open_dataset(data).whole()
        labels = source.labels()
        if team.size > 1:
            facts = {"their encoder": digest(encoder), "their images": fingerprint(source.ids)}
            team.require_same({**facts, "layer": layer, "dims": dims})
        # Beside the output, since the system's temporary folder may be small, or held in memory.
        folder = nearest_existing(path.absolute().parent) if team.is_leader else None
        embeddings, tally = spool_embeddings(encoder, source, layout, layer, dims, folder, team)
        report(source, tally)
        if path.suffix.lower() == ".npy" and not tally.follows(source):
            raise HarmonicsError(
                "A .npy file has no ids, so its rows would not show that files were skipped or "
                "held several images. Write a .npz file instead."
            )
        of_images = Computed(len(tally.rows), lambda image: labels[tally.rows[image]])
        team.lead(lambda: write_embeddings(path, embeddings, tally.ids(source), of_images))
        say(f"Wrote {len(embeddings):,} embeddings of width {embeddings.shape[1]} to {path}.")
    return embeddings
