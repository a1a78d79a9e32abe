"""Find the length of a Swiss roll, place new points on it, and learn a circle's harmonics.

It draws eigenmaps.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_swiss_roll

import neural_harmonics as nh

points, along = make_swiss_roll(3000, random_state=0)
graph = nh.LaplacianEigenmaps(2).fit(points[:2900])
new = graph.transform(points[2900:])


def on_circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def turned(rows, rng):
    return on_circle(np.arctan2(rows[:, 1], rows[:, 0]) + rng.normal(0, 0.2, len(rows)))


angles = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
network = nh.NeuralEigenmaps(6, augment=turned, n_steps=600).fit(on_circle(angles))
print("Learned eigenvalues:", network.eigenvalues_.round(2))

figure, (roll, flat, waves) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
roll.scatter(points[:, 0], points[:, 2], 4, along)
roll.set(title="A Swiss roll, seen from its end", xticks=[], yticks=[])
flat.scatter(graph.embedding_[:, 0], graph.embedding_[:, 1], 4, along[:2900], alpha=0.5)
flat.scatter(new[:, 0], new[:, 1], 28, along[2900:], edgecolors="black")
flat.set(title="LaplacianEigenmaps; new points ringed", xlabel="h1", ylabel="h2")
waves.plot(angles, network.transform(on_circle(angles))[:, ::2], label=["h1", "h3", "h5"])
waves.set(title="NeuralEigenmaps on a circle", xlabel="angle", ylim=(-1.7, 2.2))
waves.legend(ncols=3, frameon=False, loc="upper center")
figure.savefig("eigenmaps.png", dpi=110)
