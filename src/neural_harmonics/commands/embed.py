"""`harmonics embed`."""

from pathlib import Path

import numpy as np

from neural_harmonics.console import say
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.reading import report_unreadable
from neural_harmonics.data.writing import EmbeddedImages, require_output, write_embeddings
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike
from neural_harmonics.models.encoder import Embeddings, Encoder, Layer, embed_source
from neural_harmonics.models.storage import load


def embed(
    run: PathLike | Encoder,
    data: Data,
    out: PathLike,
    *,
    layer: Layer = "backbone",
    device: str = "auto",
    overwrite: bool = False,
) -> Embeddings:
    """Write an embedding of every image, with its id and any label, and return the embeddings.

    Args:
        run: A run's folder, or an encoder that is already open.
        data: Anything that `train` takes. Every split is embedded.
        out: A .npz, .npy, .parquet or .csv file.
        layer: The backbone's features, or the projector's output.
        device: Where to open `run`: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` if it exists.
    """
    path = Path(out).expanduser()
    require_output(path, overwrite)
    encoder = run if isinstance(run, Encoder) else load(run, device=device)
    parts: list[Embeddings] = []
    ids: list[str] = []
    labels: list[str | None] = []
    for source in open_dataset(data).splits.values():
        known = source.labels()
        embeddings, unreadable = embed_source(encoder, source, layer)
        report_unreadable(source, unreadable)
        if unreadable and path.suffix.lower() == ".npy":
            raise HarmonicsError(
                "A .npy file has no ids, so its rows would not show that images were skipped. "
                "Write a .npz file instead."
            )
        rows = [row for row in range(len(source.ids)) if row not in unreadable]
        parts.append(embeddings)
        ids += [source.ids[row] for row in rows]
        labels += [known[row] for row in rows]
    embeddings = np.concatenate(parts)
    write_embeddings(path, EmbeddedImages(embeddings, ids, labels))
    say(f"Wrote {len(embeddings):,} embeddings of width {embeddings.shape[1]} to {path}.")
    return embeddings
