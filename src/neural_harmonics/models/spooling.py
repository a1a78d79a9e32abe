"""Embedding more images than memory holds, on one process or several."""

import tempfile
from pathlib import Path
from typing import IO

import numpy as np

from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.source import Selection, Source
from neural_harmonics.data.tally import Tally
from neural_harmonics.models.embedding import Embeddings, Layer, embedded_batches
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.team import Team

_BYTES_PER_MESSAGE = 2**24


def spool_embeddings(
    encoder: Encoder,
    source: Source,
    layout: Layout,
    layer: Layer,
    dims: int | None,
    folder: Path | None,
    team: Team,
) -> tuple[Embeddings, Tally]:
    """Write rows to a nameless file in `folder` as they come, and return them mapped from it.

    Each process embeds one stretch of the source. Only the leader's array has any rows.
    """
    rows, own = range(len(source.ids))[team.part(len(source.ids))], Tally()
    stretch = source if team.size == 1 else Selection.of_rows(source, rows)
    with tempfile.TemporaryFile(dir=folder) as spool:
        for batch in embedded_batches(encoder, stretch, layout, layer, dims, own):
            spool.write(batch.tobytes())
        tally = Tally()
        for rank in range(team.size):
            tally.extend(*team.hear(rank, (own, rows.start)))
            if rank:
                _send_to_leader(spool, rank, team)
        encoder._preprocessing.require_scale(tally.ranges, source.name)
        if not (team.is_leader and tally.rows):
            return np.empty((0, 0), np.float32), tally
        spool.flush()
        # Copy-on-write, so that the caller may change the array.
        return np.asarray(np.memmap(spool, np.float32, "c")).reshape(len(tally.rows), -1), tally


def _send_to_leader(spool: IO[bytes], sender: int, team: Team) -> None:
    if team.rank == sender:
        spool.seek(0)
    while part := team.hear(sender, spool.read(_BYTES_PER_MESSAGE) if team.rank == sender else b""):
        if team.is_leader:
            spool.write(part)
