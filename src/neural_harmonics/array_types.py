"""Names for the kinds of NumPy array that the numerical packages share."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Indices = NDArray[np.intp]
# What a network gives: a row for each image.
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
