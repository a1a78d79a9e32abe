import numpy as np
import pytest
from scipy.linalg import eigvalsh
from scipy.sparse.csgraph import laplacian
from sklearn.linear_model import Ridge
from sklearn.neighbors import kneighbors_graph

from neural_harmonics.classify.selection import NO_LABELS, Labelled, Selector, _ridge
from neural_harmonics.metrics.graphs import Reference, leakage

CLASSES = np.arange(300) % 12


def select(candidates, labelled, seed, reference=None):
    return Selector(candidates, reference).select(labelled, seed)[:2]


def clusters(rng, classes, spread):
    return (np.eye(12)[classes] + spread * rng.normal(size=(len(classes), 12))).astype(np.float32)


def test_leakage_is_the_mean_of_ten_eigenvalues_of_the_cosine_graph(rng):
    points = clusters(rng, CLASSES, 0.4)
    graph = kneighbors_graph(points - points.mean(0), 10, metric="cosine")
    dense = laplacian(graph.maximum(graph.T).toarray(), normed=True)
    assert leakage(points) == pytest.approx(eigvalsh(dense)[1:11].mean(), rel=1e-4)


def test_without_labels_only_clearly_better_clusters_win(rng):
    loose, tight = clusters(rng, CLASSES, 0.4), clusters(rng, CLASSES, 0.2)
    nearly = loose + 0.01 * (tight - loose)
    assert select([loose, nearly, tight], NO_LABELS, 0)[0] == 2
    assert select([loose, nearly], NO_LABELS, 0)[0] == 0
    assert select([loose[:60], tight[:60]], NO_LABELS, 0)[0] == 0


def test_labels_overrule_clusters_that_are_not_the_classes(rng):
    right, wrong = clusters(rng, CLASSES, 0.3), clusters(rng, rng.permutation(CLASSES), 0.1)
    labelled = Labelled(rows := np.arange(72), CLASSES[rows], rows)
    assert select([right, wrong], NO_LABELS, 0)[0] == 1
    assert select([right, wrong], labelled, 0)[0] == 0
    assert select([wrong, right], labelled, 0)[0] == 1


def test_labels_of_only_the_common_classes_can_refuse_a_change_but_not_force_one(rng):
    right, wrong = clusters(rng, CLASSES, 0.3), clusters(rng, rng.permutation(CLASSES), 0.1)
    labelled = Labelled(rows := np.arange(72), CLASSES[rows], rows, alone=19)
    assert select([right, wrong], labelled, 0)[0] == 0
    assert select([wrong, right], labelled, 0)[0] == 0
    assert select([wrong, right], labelled._replace(alone=17), 0)[0] == 1


def test_a_reference_overrules_clusters_that_are_not_its_own_and_labels_overrule_it(rng):
    loose, right = clusters(rng, CLASSES, 0.4), clusters(rng, CLASSES, 0.3)
    wrong = clusters(rng, others := rng.permutation(CLASSES), 0.1)
    reference = Reference(clusters(rng, CLASSES, 0.2))
    assert select([loose, right, wrong], NO_LABELS, 0)[0] == 2
    assert select([loose, right, wrong], NO_LABELS, 0, reference)[0] == 1
    by_chance = [loose + rng.normal(0, 0.01, loose.shape) for _ in range(3)]
    choice, (first, *rest) = select([loose, *by_chance], NO_LABELS, 0, reference)
    assert max(each.agreement for each in rest) > first.agreement
    assert choice == 0
    labelled = Labelled(rows := np.arange(72), others[rows], rows)
    assert select([loose, right, wrong], labelled, 0, reference)[0] == 2


def test_recognising_a_group_earns_no_accuracy(rng):
    groups = np.arange(300) % 60
    by_group = rng.normal(size=(60, 80)).astype(np.float32)[groups]
    by_group += rng.normal(0, 0.01, by_group.shape)
    _, (evidence,) = select([by_group], Labelled(np.arange(300), groups % 2, groups), 0)
    assert evidence.accuracy < 0.65


def test_the_ridge_is_scikit_learns(rng):
    features, targets = rng.normal(1, 1, (50, 40)), rng.random((20, 3))
    expected = Ridge(0.3 * 40).fit(features[:20], targets).predict(features)
    weights = _ridge(features[:20], targets)
    np.testing.assert_allclose(features @ weights[:-1] + weights[-1], expected)


def test_the_best_of_many_useless_candidates_scores_chance_when_held_out(rng):
    rows, found = np.arange(40), []
    for _ in range(8):
        candidates = rng.normal(size=(12, 40, 3)).astype(np.float32)
        choice, evidence, _, held_out = Selector(candidates).select(
            Labelled(rows, rows % 2, rows), 0
        )
        found.append((evidence[choice].accuracy, held_out[0]))
    flattered, fair = np.mean(found, 0)
    assert flattered > 0.58
    assert fair == pytest.approx(0.5, abs=0.04)
