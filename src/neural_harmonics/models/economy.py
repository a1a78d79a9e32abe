"""Running a transformer in int8, where a job is long and the features stay as they were."""

from itertools import islice

import numpy as np

from neural_harmonics.data.dataset import draw
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.logs import logger, timed
from neural_harmonics.models.base import AnyEncoder, BaseEncoder
from neural_harmonics.models.graphs.library import has_int8
from neural_harmonics.models.graphs.making import cosines
from neural_harmonics.models.runtime import graph_of, is_long_job

_IMAGES_COMPARED, _LEAST_COSINE = 16, 0.97
# Networks with a finer first layer are convolutional or hierarchical, and gain less.
_SMALLEST_PATCH = 8


def economical(encoder: AnyEncoder, source: Source, later_images: int = 0) -> AnyEncoder:
    """The encoder for new work on `source`. All commands decide alike, and so share features."""
    encoder = encoder.settled_on(source)
    if not may_economise(encoder, len(source.ids) + later_images):
        return encoder
    rough = encoder.with_arithmetic(precision="int8")
    graph = graph_of(rough)
    if graph and graph.is_int8 and keeps_features(rough, source):
        return rough
    return encoder.with_arithmetic(is_precision_stated=True)  # So that it is not tried again.


def may_economise(encoder: BaseEncoder, images: int) -> bool:
    """Whether int8 is worth trying for so many images."""
    is_free = encoder.arithmetic.precision == "bfloat16"
    is_free &= not encoder.arithmetic.is_precision_stated
    if not (is_free and encoder.device_type == "cpu" and encoder.patch >= _SMALLEST_PATCH):
        return False
    return is_long_job(encoder, images) and has_int8()


@timed("Checking int8")
def keeps_features(rough: BaseEncoder, source: Source) -> bool:
    """The features are compared about their mean, since what all images share tells none apart."""
    if rough.arithmetic.precision != "int8" or rough.arithmetic.is_precision_stated:
        return True
    part = Subset.of_rows(source, draw(source.ids, _IMAGES_COMPARED, 0))
    exact = rough.without_economies().with_arithmetic(is_checked=True).extractor()
    images = scan_pixels(part, exact.spec, ImageIndex(), "Checking int8")
    if len(pixels := np.array([*islice(images, _IMAGES_COMPARED)])) < _IMAGES_COMPARED // 2:
        return False
    with FeatureCache() as cache:
        ours, theirs = (each.embed_batch(pixels, cache) for each in (rough.extractor(), exact))
    cosine = cosines(ours - (mean := theirs.mean(0)), theirs - mean).mean()
    logger.debug(f"In int8, the centred features keep a cosine of {cosine:.4f}.")
    if not cosine >= _LEAST_COSINE:
        logger.info(f"int8 changes these features (cosine {cosine:.3f}), so it is not used.")
    return bool(cosine >= _LEAST_COSINE)
