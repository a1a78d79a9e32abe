import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.sparse.csgraph import laplacian
from scipy.stats import ortho_group
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

import neural_harmonics as nh
from neural_harmonics.metrics import agreement

CLASSES = np.arange(330) // 30


def clusters(rng, spread, classes=CLASSES):
    return np.eye(11)[classes] + spread * rng.normal(size=(len(classes), 11))


def test_it_is_the_cosine_with_neighbours_in_the_references_spectral_embedding(rng):
    x, reference = clusters(rng, 0.5), clusters(rng, 0.4)
    own, theirs = (kneighbors_graph(a - a.mean(0), 10, metric="cosine") for a in (x, reference))
    vectors = eigh(laplacian(theirs.maximum(theirs.T).toarray(), normed=True))[1]
    places = normalize(vectors[:, 1:11])
    cosines = (places @ places.T)[own.nonzero()]
    assert agreement(x, reference) == pytest.approx(cosines.mean(), abs=1e-4)


def test_the_same_clusters_give_one_and_unrelated_ones_zero(rng):
    reference = clusters(rng, 0.01)
    assert agreement(clusters(rng, 0.01), reference) == pytest.approx(1)
    assert abs(agreement(clusters(rng, 0.01, rng.permutation(CLASSES)), reference)) < 0.05


def test_a_noisy_reference_still_orders_better_and_worse_encoders(rng):
    reference = clusters(rng, 0.35)
    found = [agreement(clusters(rng, spread), reference) for spread in (0.1, 0.25, 0.4, 0.8)]
    assert found == sorted(found, reverse=True)


def test_collapsed_features_gain_nothing_from_rows_that_are_sorted_by_class(rng):
    assert abs(agreement(np.full((330, 4), 0.1), clusters(rng, 0.1))) < 0.05


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_it_ignores_rotation_shift_and_scale(scale, rng):
    x, reference = clusters(rng, 0.5), clusters(rng, 0.4)
    moved = (scale * (a @ ortho_group.rvs(11, random_state=0) + 3) for a in (x, reference))
    assert agreement(*moved) == pytest.approx(agreement(x, reference), abs=1e-4)


def test_a_large_set_is_sampled_alike_on_both_sides(rng):
    classes = rng.integers(11, size=5000)
    assert agreement(*(clusters(rng, 0.01, classes) for _ in range(2))) == pytest.approx(1)


def test_bad_input_is_named(rng):
    x = clusters(rng, 0.3)
    for own, reference, message in [
        (x[:99], x[:99], "100 images or more"),
        (x[:200], x, "the reference's 330"),
        (x, np.full_like(x, 0.1), "Every row of the reference is the same"),
        (np.where(CLASSES[:, None] == 2, np.nan, x), x, "Row 60 holds NaN"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=message):
            agreement(own, reference)
