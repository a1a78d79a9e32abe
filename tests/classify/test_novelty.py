import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from neural_harmonics.classify.novelty import Novelty


@pytest.mark.parametrize("count", [2, 7, 600])
def test_scores_match_a_search_in_double_precision(count):
    random = np.random.default_rng(0)
    known, new = (random.normal(3, 1, (n, 24)).astype(np.float32) for n in (count, 700))
    known[5:8], new[0], new[1] = known[0], known[0], 0
    novelty = Novelty.fit(known, seed=0)
    search = NearestNeighbors(n_neighbors=min(5, count - 1), algorithm="kd_tree")
    search.fit(novelty.reference.astype(np.float64))
    assert novelty.spacings == pytest.approx(search.kneighbors()[0].mean(1), rel=1e-6)
    distances, rows = search.kneighbors((normalize(new) - novelty.centre) / novelty.spread)
    scores = distances.mean(1) / np.sqrt(novelty.spacings[rows].mean(1))
    assert (novelty(new) == np.searchsorted(novelty.scores, scores) / count).all()
