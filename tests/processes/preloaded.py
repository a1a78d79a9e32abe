"""The server that starts the tests' processes imports this once, so that none of them has to."""

import gc

import pytest  # noqa: F401  Each process imports its parent's main module.
from PIL import Image

import neural_harmonics as nh

assert all([nh.train, nh.embed, nh.reproduce])
Image.init()
# Otherwise each process would search torch's objects for cycles, and so copy all their pages.
gc.freeze()
