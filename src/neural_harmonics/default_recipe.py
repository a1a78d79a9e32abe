"""What `train` does on a CPU when it is given only images and a budget.

docs/benchmarks.md says what each choice is worth. The loss's own defaults are with its method.

These ideas gave no lasting gain at equal cost: edges between different images, weight averaging, a
last phase that predicts clusters, small extra crops, eight views, a residual block, halving or
doubling gamma, dropout, blur, a loss between patches, training on patches alone, a projector that
is solved for at each step, and whitening Muon's updates by each layer's inputs.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Rung(NamedTuple):
    """A network, how it is best trained, and the fewest steps and images that are worth it.

    Each layer has a width, a kernel, a stride and a pooling factor. Muon's decay is lower for
    longer runs, in which the same decay would forget more. The last three are `BackboneTraits`.
    """

    layers: list[list[int]]
    rate: float
    weight_decay: float
    steps: int = 0
    images: int = 0
    prefers_contrast: bool = True
    photos: Mapping[str, float] = {}
    orientation: float = 0.0


_WIDE = Rung(
    [[96, 3, 1, 2], [256, 3, 1, 2], [512, 3, 1, 1], [1024, 1, 1, 1]],
    rate=0.11,
    weight_decay=0.02,
    steps=4500,
    images=10_000,
    photos={"crop_area": 0.2, "saturation": 0.4, "grey": 0.2},
    orientation=0.1,
)
LADDER = {
    "twin": Rung(
        [[64, 3, 1, 2], [192, 3, 1, 2], [512, 3, 1, 1]],
        rate=0.13,
        weight_decay=0.05,
        prefers_contrast=False,
        photos={"crop_area": 0.4, "saturation": 0.3, "grey": 0.15},
    ),
    "twin_deep": Rung(
        [[64, 3, 1, 2], [192, 3, 1, 2], [384, 3, 1, 1], [512, 1, 1, 1]],
        rate=0.13,
        weight_decay=0.025,
        steps=1500,
    ),
    "twin_wide": _WIDE,
    "twin_large": _WIDE._replace(
        layers=[[128, 3, 1, 2], [384, 3, 1, 2], [512, 3, 1, 1], [512, 3, 1, 1], [1024, 1, 1, 1]],
        rate=0.1,
        weight_decay=0.015,
        steps=20_000,
        images=20_000,
    ),
}
FEATURES = 512
# Filters for each pixel of the stem's stride. Larger patches need more to keep their detail.
STEM_FILTERS = 16
PROJECTOR_WIDTH = 256

MOMENTUM = 0.8
# AdamW trains any other head at this share of Muon's rate, and the norms so many times faster.
ADAMW_SHARE, NORM_RATE = 0.02, 10.0

# The schedule, in shares of the run. The rate rises, then falls linearly to zero. Views are small
# at first. `twin` stops short of the full size, since a crop is already magnified.
WARM_UP = 0.03
EARLY_SHARE, EARLY_SCALE, LATE_SCALE = 0.8, 0.75, 0.875

# Views in a step, for images up to 40 px, up to 128 px, and larger.
VIEWS_PER_STEP = (512, 256, 128)
LARGEST_SIZE, DETAILED_SIZE = 64, 88

# With a teacher, on any device: its share of the budget, the weight of agreeing with it, and the
# views of each image. It gives more to learn from another image than from another view.
TEACHER_SHARE, TEACHER_WEIGHT, TAUGHT_VIEWS = 0.3, 6.0, 2

# A timed run's work is its seconds times the machine's speed. Two cores do 10 to 50e12 a minute.
# With less than the first, more steps teach more than larger ones do.
WORK_WORTH_A_FULL_BATCH = 25e12
# A run's length is counted in steps of about this much work, whichever network takes them.
WORK_PER_STEP = 53e9
# For each image. It is about 100 epochs, after which larger views teach more than further epochs.
WORK_WORTH_DETAIL = 100e9
