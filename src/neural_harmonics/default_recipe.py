"""What `train` does on a CPU when it is given only images and a budget.

docs/benchmarks.md says what each choice is worth. The loss's own defaults are with its method.

These ideas gave no lasting gain at equal cost: edges between different images, weight averaging, a
last phase that predicts clusters, small extra crops, eight views, a residual block, halving or
doubling gamma, dropout, blur, a loss between patches, and training on patches alone.
"""

from typing import NamedTuple


class Rung(NamedTuple):
    """A network, Muon's settings for it, and the fewest steps and images that are worth it.

    Each layer has a width, a kernel, a stride and a pooling factor. The decay is lower for longer
    runs, in which the same decay would forget more.
    """

    layers: list[list[int]]
    rate: float
    weight_decay: float
    steps: int = 0
    images: int = 0


LADDER = {
    "twin": Rung([[64, 3, 1, 2], [192, 3, 1, 2], [512, 3, 1, 1]], 0.13, 0.05),
    "twin_deep": Rung(
        [[64, 3, 1, 2], [192, 3, 1, 2], [384, 3, 1, 1], [512, 1, 1, 1]], 0.13, 0.025, 1500
    ),
    "twin_wide": Rung(
        [[96, 3, 1, 2], [256, 3, 1, 2], [512, 3, 1, 1], [1024, 1, 1, 1]], 0.11, 0.02, 4500, 10_000
    ),
}
FEATURES = 512
# A run that earns the last rung also learns from harder views of photographs.
HARDER_PHOTOS = {"crop_area": 0.2, "saturation": 0.4, "grey": 0.2}
# Filters for each pixel of the stem's stride. Larger patches need more to keep their detail.
STEM_FILTERS = 16
# Levelling must keep what the projector's first layer reads, so a narrow one leaves it room.
PROJECTOR_WIDTH = 256

MOMENTUM = 0.8
# AdamW trains any other head at this share of Muon's rate, and the norms so many times faster.
ADAMW_SHARE, NORM_RATE = 0.02, 10.0

# The schedule, in shares of the run. The rate rises, then falls linearly to zero. Views are small
# at first, and end at the full size.
WARM_UP = 0.03
EARLY_SHARE, EARLY_SCALE = 0.8, 0.75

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
