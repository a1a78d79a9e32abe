"""Spectral clustering, in the manner of Ng, Jordan and Weiss."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Indices, Matrix


def spectral_clusters(embedding: Matrix, count: int) -> Indices:
    """Cluster the directions of the leading eigenvectors by k-means. Cluster 0 is the largest."""
    leading = embedding[:, : count - 1]
    scaled = leading / np.maximum(leading.std(0), np.finfo(float).tiny)
    # An embedding leaves out the constant eigenvector.
    directions = normalize(np.column_stack([np.ones(len(scaled)), scaled]))
    found = KMeans(count, n_init=10, random_state=0).fit_predict(directions)
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]
