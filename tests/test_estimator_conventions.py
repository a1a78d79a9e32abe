import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import neural_harmonics as nh

# The checks' data is a few far-apart blobs.
pytestmark = pytest.mark.filterwarnings("ignore:The graph falls into")


@parametrize_with_checks(
    [
        nh.LaplacianEigenmaps(),
        nh.DiffusionMap(),
        nh.MatrixCompleter(),
        nh.NeuralEigenmaps(n_steps=3, hidden=(8,)),
        nh.LabelCompleter(),
    ],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "It uses -1 as a class."},
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "embedding",
    [nh.LaplacianEigenmaps(12), nh.DiffusionMap(12), nh.NeuralEigenmaps(12, n_steps=200)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_pipeline_classifies_new_digits_that_have_gaps(embedding, rng):
    digits, classes = load_digits(return_X_y=True)
    digits[rng.random(digits.shape) < 0.1] = np.nan
    pipeline = make_pipeline(nh.MatrixCompleter(12), embedding, KNeighborsClassifier())
    pipeline.set_output(transform="pandas").fit(digits[::2], classes[::2])
    assert pickle.loads(pickle.dumps(pipeline)).score(digits[1::2], classes[1::2]) > 0.9


def test_the_classical_tools_never_import_torch(tmp_path):
    program = """
import sys, numpy as np, neural_harmonics as nh
points = np.random.default_rng(0).normal(size=(50, 3))
for estimator in (nh.LaplacianEigenmaps(), nh.DiffusionMap(), nh.MatrixCompleter()):
    estimator.fit(points).transform(points + 1)
nh.LabelCompleter().fit(points, [0, 1, *[-1] * 48]).predict(points)
np.savetxt("points.csv", points, delimiter=",")
from neural_harmonics.cli import main
assert main(["eigenmap", "points.csv", "--out", "map.csv"]) == 0
assert main(["complete", "points.csv", "--out", "full.csv"]) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
