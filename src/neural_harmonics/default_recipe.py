"""What `train` does on a CPU when it is given only images and a budget.

docs/benchmarks.md says what each choice is worth. The loss's own defaults are with its method.

These ideas gave no lasting gain at equal cost: edges between different images, weight averaging, a
last phase that predicts clusters, small extra crops, eight views, a residual block, Muon on the
projector, and halving or doubling gamma.
"""

# The network. Each layer has a width, a kernel, a stride and a pooling factor.
LAYERS = {
    "twin": [[64, 3, 1, 2], [192, 3, 1, 2], [512, 3, 1, 1]],
    "twin_deep": [[64, 3, 1, 2], [192, 3, 1, 2], [384, 3, 1, 1], [512, 1, 1, 1]],
}
# Filters for each pixel of the stem's stride. Larger patches need more to keep their detail.
STEM_FILTERS = 16
# Levelling must keep what the projector's first layer reads, so a narrow one leaves it room.
PROJECTOR_WIDTH = 256

# Muon. The deep network is for longer runs, in which the same decay would forget more.
LEARNING_RATE, MOMENTUM = 0.13, 0.8
WEIGHT_DECAY = {"twin": 0.05, "twin_deep": 0.025}
# AdamW trains the norms and the projector, at this share of Muon's rate.
ADAMW_SHARE = 0.02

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
WORK_WORTH_DEPTH, STEPS_WORTH_DEPTH = 80e12, 1500
# For each image. It is about 100 epochs, after which larger views teach more than further epochs.
WORK_WORTH_DETAIL = 100e9
