"""Choosing the pictures of a run's report, and storing them so that it needs no data to rebuild."""

import numpy as np
from numpy.typing import NDArray

from neural_harmonics import metrics
from neural_harmonics.display.mosaic import arrange
from neural_harmonics.display.pictures import as_rgb, as_webp
from neural_harmonics.metrics.cloud import Cloud
from neural_harmonics.metrics.pairs import nearest_rows
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.runs.files import Record
from neural_harmonics.training.monitor.measures import SampleOutputs
from neural_harmonics.training.monitor.sample import Sample

_PAIRS, _QUERIES, _NEIGHBOURS, _HARMONICS, _AT_EACH_END, _UNUSUAL = 8, 8, 6, 6, 6, 12


def build_gallery(
    encoder: Encoder, sample: Sample, first: SampleOutputs, last: SampleOutputs
) -> Record:
    """Build gallery.json. Its lists hold rows of the sample, which are the keys of `pictures`."""
    features, cloud = last.backbone[0], Cloud(last.backbone[0])
    harmonics = encoder.harmonics(last.projector[0]) if encoder.harmonics else features[:, :0]
    points = np.pad(harmonics, [(0, 0), (0, 2)])[:, :2]
    each_end = min(_AT_EACH_END, len(features) // 2)
    orders = np.argsort(harmonics[:, :_HARMONICS].T)
    scores = metrics.leverages(cloud, centre=True) if len(cloud.centred.values) else np.empty(0)
    lists: dict[str, NDArray[np.intp]] = {
        "neighbours": np.column_stack(
            [np.arange(len(features)), nearest_rows(features, _NEIGHBOURS)]
        )[-_QUERIES:],
        "ends": np.stack([orders[:, :each_end], orders[:, -each_end:]], 1),
        "mosaic": arrange(features, points),
        "unusual": np.argsort(-scores)[:_UNUSUAL],
    }
    paired = range(min(_PAIRS, len(features)))
    shown = sorted({*paired, *(row for rows in lists.values() for row in rows.ravel().tolist())})

    def picture(view: int, row: int) -> str:
        image = sample.images[view, row].float().numpy(force=True)
        return as_webp(as_rgb(image, encoder.preprocessing))

    return {
        "pictures": {
            row: {"id": sample.ids[row], "label": sample.labels[row], "webp": picture(0, row)}
            for row in shown
        },
        "views": [[picture(1, row), picture(2, row)] for row in paired],
        **{name: rows.tolist() for name, rows in lists.items()},
        "points": points.round(3).tolist(),
        "labels": sample.labels,
        "eigenvalues": encoder.harmonics.eigenvalues.round(5).tolist() if encoder.harmonics else [],
        "singular_values": {
            "backbone": _shares(cloud),
            "projector": _shares(Cloud(last.projector[0])) if encoder.projector else [],
            "untrained backbone": _shares(Cloud(first.backbone[0])),
        },
    }


def _shares(cloud: Cloud) -> list[float]:
    values = cloud.centred.values
    return (values / values.max(initial=1e-300)).round(7).tolist()
