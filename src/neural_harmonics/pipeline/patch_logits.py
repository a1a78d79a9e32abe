"""A classifier's own layer applied to each patch, for maps that are finer than their tiles."""

import math
from dataclasses import replace

import numpy as np

from neural_harmonics.array_types import Floats, slices
from neural_harmonics.classify.layer import logits_of
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.scaling import resized
from neural_harmonics.data.sources.base import Source
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.extraction import GrowingTable, Thumbnailer
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.pipeline.predictor import Classified, Predictor

# Of the patches' summaries at once, and of their logits in all.
_MOST_SUMMARY_VALUES, _MOST_LOGITS = 2**24, 2**26
_LARGEST_HALF = float(np.finfo(np.float16).max)


def classify_patches(
    predictor: Predictor, encoder: BaseEncoder, source: Source, thumbnails: Thumbnailer | None
) -> tuple[Classified, Floats]:
    """Give what `classify` does, and the logits (N, side, side, classes), from one pass.

    `encoder` is the predictor's encoder for use, once it has opened the source.
    """
    head, runtime = predictor.head, encoder.extractor().runtime
    extractor, side = encoder.giving("unpooled").extractor(), encoder.unpooled_side()
    layer, classes = head.layer, len(head.target.names)
    slopes = layer[:-1].astype(np.float32)
    if (levelling := encoder.levelling()) is not None:
        slopes = levelling @ slopes
    kept = min(side, max(1, math.isqrt(_MOST_LOGITS // (len(source.ids) * classes))))
    preview = predictor.previewer(encoder.preprocessing)
    most = max(1, _MOST_SUMMARY_VALUES // (side**2 * len(slopes)))
    grids = GrowingTable(len(source.ids))

    def rows(pixels: Pixels, cache: FeatureCache) -> Floats:
        summaries = extractor.summarise(pixels)[..., : len(slopes)]
        whole, patches = summaries[:, 0], summaries[:, 1:] @ slopes
        logits = logits_of(layer, runtime.level(whole))
        # A class token is not the mean of the patches, so they are shifted to agree with it.
        patches += (logits - patches.mean(1))[:, None]
        grid = resized(patches.swapaxes(1, 2).reshape(-1, classes, side, side), kept)
        grids.append(grid.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16))
        if preview:
            small, novelty, in_doubt = preview(pixels, cache)
            logits[~in_doubt] = small[~in_doubt]
        else:
            novelty = head.novelties(whole[:, : encoder.num_features])
        return np.column_stack([logits, novelty]).astype(np.float32)

    def in_parts(pixels: Pixels, cache: FeatureCache) -> Floats:
        return np.concatenate([rows(pixels[part], cache) for part in slices(len(pixels), most)])

    found = extractor.extract(source, thumbnails=thumbnails, instead=in_parts)
    logits, novelty = np.split(found.values, [classes], 1)
    outputs, found = head.target.activate(logits), replace(found, values=logits)
    patches = np.moveaxis(grids.rows, 1, 3)
    return Classified(found, outputs, lambda: novelty[:, 0].astype(np.float64)), patches
