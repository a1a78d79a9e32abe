"""Complete a kernel of four clusters from 4% of its cells, without and with side information.

It draws completion.png.
"""

import matplotlib.pyplot as plt
import numpy as np

from neural_harmonics.completion import minimise_nuclear_norm

rng = np.random.default_rng(0)
members = np.repeat(np.eye(4), 15, axis=0)
kernel = members @ members.T
seen = np.where(rng.random(kernel.shape) < 0.04, kernel, np.nan)
# Twelve features, among whose combinations the clusters hide.
features = np.hstack([members, rng.normal(size=(60, 8))]) @ rng.normal(size=(12, 12))

plain = minimise_nuclear_norm(seen, tol=1e-3)
helped = minimise_nuclear_norm(seen, column_space=features, row_space=features)
print(f"Largest error with side information: {np.abs(helped.matrix - kernel).max():.3f}")

panels = {
    "The kernel": kernel,
    "The cells seen": seen,
    "Least nuclear norm": plain.matrix,
    "With side information": helped.matrix,
}
figure, row = plt.subplots(1, 4, figsize=(11, 3), layout="constrained")
for axes, (title, matrix) in zip(row, panels.items(), strict=True):
    axes.imshow(matrix, vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("completion.png", dpi=110)
