import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from neural_harmonics.metrics.pairs import neighbour_accuracy, partner_accuracy, same_class_auc


def test_partners_are_counted_and_a_constant_scores_chance():
    assert partner_accuracy(np.eye(4), 3 * np.eye(4)[[0, 1, 3, 2]]) == 0.5
    assert partner_accuracy(np.ones((8, 3)), np.ones((8, 3))) == 1 / 8


def test_neighbour_accuracy_is_leave_one_out(rng):
    labels = np.arange(90) % 3
    rows = rng.normal(size=(90, 3)) + np.eye(3)[labels]
    votes = cross_val_score(
        KNeighborsClassifier(10, metric="cosine"), rows, labels, cv=LeaveOneOut()
    )
    assert neighbour_accuracy(rows, labels) == pytest.approx(votes.mean())


def test_the_auc_leaves_out_each_images_pair_with_itself():
    labels = np.array([0, 0, 1, 1])
    assert same_class_auc(np.eye(4), labels) == 0.5
    assert same_class_auc(1.0 * (labels[:, None] == labels), labels) == 1
