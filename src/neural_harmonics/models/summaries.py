"""A network's summaries of some images and of their views, from which a levelling is solved."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.array_types import Floats, slices
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.logs import progress_bar, timed
from neural_harmonics.models.backbones.levelled import LevelledNet, Summariser, choose_taps
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.halving import halved
from neural_harmonics.models.levelling import Moments, solve_levelling

# Beside the median summary. One that barely varies is noise, and must not be blown up.
_LEAST_STD = 0.1
# Small views cost a quarter as much, and are a little worse. Of a small set, each image gets
# several, up to this many images and views in all.
_MOST_SMALL_PASSES, _COST_OF_SMALL = 4096, 0.25
# The size is no part of an image's class either, so this much of its effect is added to a view's.
_SHARE_OF_SHRINKING = 0.5


@dataclass(frozen=True)
class Summaries:
    """A network's summaries (n, d) of some images.

    Attributes:
        kinds: For each kind of view, the rows that have a view of that kind.
        of_views: For each kind, the summaries of those views.
        small: The network at half its size and its summaries of the images, if it saw the views.
    """

    summariser: Summariser
    of_images: Tensor
    kinds: dict[str, Rows]
    of_views: dict[str, Tensor]
    small: tuple[Encoder, Floats] | None = None

    @classmethod
    @timed("Summarising")
    def compute(
        cls,
        encoder: Encoder,
        images: CachedImages,
        rows: Rows,
        kinds: Mapping[str, ViewMaker],
        rng: np.random.Generator,
        cache: FeatureCache | None = None,
    ) -> Self:
        """The kinds of view take turns among `rows`, which should be in random order."""
        reader = _reader(encoder.eval(), images.pixels[rows[:2]])
        extractor, small = reader.extractor(), halved(reader)
        extractor.estimate = estimate = encoder.extractor().estimate
        viewer, cost = (small.extractor(), _COST_OF_SMALL) if small else (extractor, 1)
        turns = [np.arange(i, len(rows), len(kinds)) for i in range(len(kinds))]
        shares = dict(zip(kinds, turns, strict=True))
        for i, name in enumerate(kinds if small else ()):
            count = max(len(turns[i]), (_MOST_SMALL_PASSES - len(rows)) // len(kinds))
            shares[name] = np.concatenate(turns[i:] + turns[:i])[:count]
        left = len(rows) + cost * (len(rows) * bool(small) + sum(map(len, shares.values())))

        def of_rows(share: Rows, summarise: Callable[[Pixels], Floats], weight: float) -> Tensor:
            nonlocal left
            found = []
            for part in slices(len(share), extractor.runtime.batch_size):
                found.append(summarise(images.read_once(rows[share[part]])))
                estimate.log_once(round(left := left - weight * len(found[-1])))
                bar.advance(counter, weight * len(found[-1]))
            return torch.from_numpy(np.concatenate(found))

        def of_a_view(kind: ViewMaker, pixels: Pixels) -> Floats:
            side = viewer.spec.size
            if small:  # One at a time, since large images take much memory as floats.
                shrunk = [viewer.runtime.to_unit(image[None], side) for image in pixels]
                batch = torch.from_numpy(np.concatenate(shrunk))
            else:
                batch = encoder.to_unit(torch.from_numpy(pixels))
            views = kind(batch, 1, side, rng)
            return viewer.summarise(views[0].cpu().numpy(), cache, True)

        with ExitStack() as jobs, progress_bar() as bar:
            for each in {extractor, viewer}:
                jobs.enter_context(each.runtime.running(round(left)))
            counter = bar.add_task("Embedding images and views", total=left)
            whole = partial(extractor.summarise, cache=cache)
            of_images = torch.cat([of_rows(turn, whole, 1) for turn in turns])
            of_images = of_images[np.argsort(np.concatenate(turns))]
            of_views = {x: of_rows(shares[x], partial(of_a_view, kinds[x]), cost) for x in kinds}
            if not small:
                return cls(reader.summariser([]), of_images, shares, of_views)
            of_small = of_rows(np.arange(len(rows)), partial(viewer.summarise, cache=cache), cost)
        # A view moves a small image much as it would the large one.
        gaps = of_images - of_small
        gaps -= _SHARE_OF_SHRINKING * (gaps - gaps.mean(0))
        moved = {name: of_views[name] + gaps[share] for name, share in shares.items()}
        return cls(reader.summariser([]), of_images, shares, moved, (small, of_small.numpy()))

    def joined(self, name: str, kinds: Sequence[str]) -> Self:
        """With one more kind, which has all the views of those `kinds`."""
        rows = np.concatenate([self.kinds[kind] for kind in kinds])
        order = np.argsort(rows, kind="stable")
        views = torch.cat([self.of_views[kind] for kind in kinds])[order]
        return replace(
            self, kinds=self.kinds | {name: rows[order]}, of_views=self.of_views | {name: views}
        )

    def solve(self, kind: str, floor: float, read: Tensor) -> tuple[Tensor, Tensor]:
        """As `solve_levelling`, but `read` (width, k) acts on the network's own features."""
        # The maps of different depths have unrelated scales.
        std = self.of_images.std(0)
        std = std.clamp_min(_LEAST_STD * std.median()).clamp_min(1e-3 * std.max() + 1e-12)
        viewed = self.kinds[kind]
        order = np.concatenate([viewed, np.setdiff1d(np.arange(len(self.of_images)), viewed)])
        moments, width = Moments(), len(read)
        moments.add(self.of_images[order] / std, self.of_views[kind] / std)
        read = std[:, None] * (torch.eye(len(std), width) @ read)
        matrix, read = solve_levelling(moments, width, read, floor)
        return matrix / std[:, None], read


@torch.no_grad()
def _reader(encoder: Encoder, pixels: Pixels) -> Encoder:
    """An encoder with the same features, which it makes from the summaries that are wanted."""
    network, config = encoder.backbone, encoder.backbone_config
    trial = encoder.standardise(encoder.resize(encoder.to_unit(torch.from_numpy(pixels))))
    known = encoder.taps() if encoder.is_published else []
    summariser = Summariser(network, config, known or choose_taps(network, config, trial))
    width = summariser(trial[:1]).shape[1]
    unchanged = LevelledNet(summariser, torch.eye(width, encoder.num_features)).eval()
    return encoder.with_backbone(unchanged, unchanged.backbone_config())
