"""The features of the patches that points and polygons label.

The encoder that goes with them gives the mean of its patches' features. So one layer classifies a
patch and a tile alike, and the classifier is stored and used as any other is.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from scipy.stats import ortho_group

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.layer import scaling, standardised
from neural_harmonics.classify.learners import MOST_FEW_LABELS
from neural_harmonics.classify.targets import read_target
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.data.dataset import Dataset, draw
from neural_harmonics.data.formats.no_data import require_rasterio
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.data.sources.tiles import TileSource
from neural_harmonics.errors import HarmonicsError, abbreviate, missing_extra, require
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, silenced
from neural_harmonics.models.backbones.levelled import LevelledNet, Summariser, choose_taps
from neural_harmonics.models.backbones.patches import plain_and_marked
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.pipeline.embedding import Embedded
from neural_harmonics.pipeline.fit_options import FitOptions
from neural_harmonics.pipeline.unlabelled import Pooled

# The novelty and the projection need some tiles, even if few have a label.
_FEWEST_TILES, _PATCHES_SAMPLED, _TILES_AT_ONCE = 32, 8192, 32
# A class token is much further than this share of its length from the mean of the patches.
_ROUNDING = 0.1


def embedded_patches(given: BaseEncoder, dataset: Dataset, options: FitOptions) -> Embedded:
    kind, seed = options.target, options.seed
    require(kind in (None, "classes"), "target", kind, "classes, for points and polygons")
    if dataset.has_test_set or options.rules.asked:
        raise HarmonicsError(
            "Points and polygons are scored in held-out blocks, and make a map. Leave out --test, "
            "--recall, --accuracy and --any."
        )
    require_rasterio("Reading points and polygons")
    try:
        from neural_harmonics.data.labels.shapes import read_shapes
        from neural_harmonics.data.labels.sites import sites_of
    except ImportError as error:
        raise missing_extra("Reading points and polygons", "scenes", "shapely") from error

    shapes = [shape for path in dataset.tables for shape in read_shapes(path, dataset.stated())]
    model, opened = given.open(dataset.without_tables(), uses_labels=False)
    tiles, *others = opened.contents.splits.values()
    if others:
        raise HarmonicsError("Points and polygons label one set of scenes. Pass --splits false.")
    tiles, *others = tiles.pieces()
    if others or not (isinstance(tiles, TileSource) and any(tiles.grids)):
        raise HarmonicsError(
            "Points and polygons need scenes that are cut up. Pass --tile N, below their size."
        )
    encoder = _summarising(model.loaded().settled_on(tiles))
    how, side = encoder.preprocessing, encoder.unpooled_side()
    if not side or how.fit != "stretch" or (how.transform and how.transform.crop_pct < 1):
        raise HarmonicsError(
            f"Points and polygons label patches, and {given.name} has none that cover each tile. "
            "Choose another encoder, such as facebook/dinov2-small, and leave out --fit."
        )
    with silenced():  # Before the slow work.
        read_target([shape.label for shape in shapes], len(shapes), "classes")
    sites = sites_of(shapes, tiles, how.reading, side, MOST_FEW_LABELS, seed)
    wanted = defaultdict[int, list[int]](list)
    for site in sites:
        wanted[site.row].append(site.patch)
    rows = sorted({*wanted, *draw(tiles.ids, max(0, _FEWEST_TILES - len(wanted)), seed).tolist()})

    part, index = Subset.of_rows(tiles, rows), ImageIndex()
    of_tiles, means, sample, of_sites = _read(
        encoder, part, index, [wanted[row] for row in rows], seed
    )
    read = {rows[place]: digest for place, digest in zip(index.rows, index.digests, strict=True)}
    if lost := [site.id for site in sites if site.row not in read]:
        logger.warning(f"These labels are on tiles that were passed over: {abbreviate(lost, 3)}.")
    sites = [site for site in sites if site.row in read]

    matrix = _projection(of_tiles, means, sample, encoder.num_features)
    network = LevelledNet(encoder.summariser([]), torch.from_numpy(matrix)).eval()
    encoder = encoder.with_backbone(network, network.backbone_config())
    encoder.origin, plain = given.name, of_tiles[:, : encoder.num_features]
    found = Features(of_tiles @ matrix, part, index, encoder.extractor(), plain)
    examples = [Example(site.label, tiles.ids[site.row], file=site.row) for site in sites]
    task = replace(make_task(examples, None, seed), owners=())
    logger.info(f"The classes of {len(sites):,} patches are: {abbreviate(task.target.names, 20)}.")
    pooled = Pooled([read[site.row] for site in sites], of_sites @ matrix, plain)
    return Embedded(
        encoder, [found], [site.id for site in sites], task, pooled, tiles.ids, of_patches=True
    )


def _summarising(encoder: Encoder) -> Encoder:
    """The same network, giving its later maps too, and with no levelling of whole images."""
    inner, how = encoder.summariser([]), encoder.preprocessing
    trial = plain_and_marked(how.channels, how.size).to(encoder.device)
    taps = inner.taps or choose_taps(inner.network.eval(), inner.config, trial)
    with torch.no_grad():
        width = (inner := Summariser(inner.network, inner.config, taps))(trial[:1]).shape[1]
    network = LevelledNet(inner, torch.eye(width, encoder.num_features)).eval()
    return encoder.with_backbone(network, network.backbone_config())


def _read(
    encoder: Encoder, part: Subset, index: ImageIndex, wanted: list[list[int]], seed: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """The summaries of each tile, its patches' mean, some random patches, and those `wanted`."""
    extractor, rng = encoder.giving("unpooled").extractor(), np.random.default_rng(seed)
    images, each = (
        scan_pixels(part, extractor.spec, index, "Embedding"),
        _PATCHES_SAMPLED // len(wanted) + 1,
    )
    found = []
    with extractor.runtime.running(len(wanted)):
        while batch := [*islice(images, _TILES_AT_ONCE)]:
            if index.frame(len(index.rows) - 1):
                raise HarmonicsError(
                    f"{part.name} has several pages. Pass --stack bands, or save one."
                )
            summaries = extractor.summarise(np.stack(batch))
            for place, own in zip(index.rows[-len(batch) :], summaries, strict=True):
                whole, patches = own[:1].copy(), own[1:]
                some = patches[rng.permutation(len(patches))[:each]]
                found.append((whole, patches.mean(0)[None], some, patches[wanted[place]]))
    extractor.check(part, index)
    of_tiles, means, sample, of_sites = map(np.concatenate, zip(*found, strict=True))
    return of_tiles, means, sample, of_sites


def _projection(of_tiles: Floats, means: Floats, sample: Floats, width: int) -> Floats:
    """From summaries to the patches' leading components, which a rotation keeps on one scale."""
    own = of_tiles[:, :width]
    is_mean = np.linalg.norm(own - means[:, :width]) <= _ROUNDING * np.linalg.norm(own)
    first = 0 if is_mean or sample.shape[1] < 2 * width else width
    table = standardised(sample[:, first:], scale := scaling(sample[:, first:]))
    components = np.linalg.eigh(table.T @ table)[1][:, -width:]
    matrix = np.zeros((sample.shape[1], width), np.float32)
    matrix[first:] = components @ ortho_group.rvs(width, random_state=0) / scale[1][:, None]
    return matrix
