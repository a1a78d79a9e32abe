import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import top_k_accuracy_score

import neural_harmonics as nh
from neural_harmonics.paper import sgd_probe

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_papers_probe_equals_sgd_by_hand(run, rng, monkeypatch):
    monkeypatch.setattr(sgd_probe, "has_bfloat16", lambda _: False)
    rates = [sgd_probe.probe_rate(epoch, 100, 512) for epoch in range(100)]
    np.testing.assert_allclose(rates, [0.6] * 60 + [0.06] * 20 + [0.006] * 20)

    # Crops and flips leave a plain colour as it is, and the training images fill one batch.
    colours = rng.integers(0, 256, (240, 1, 1, 3), dtype=np.uint8)
    images, labels = np.tile(colours, (1, 16, 16, 1)), colours[:, 0, 0, 0] // 32
    features = np.column_stack([nh.load(run, device="cpu").embed(images), np.ones(240)])
    weights, velocity = np.zeros((513, 8)), 0
    for rate in 0.3 * 40 / 256 * np.repeat([1, 0.1, 0.01], [6, 2, 2]):
        errors = softmax(features[:40] @ weights, axis=1) - np.eye(8)[labels[:40]]
        velocity = 0.9 * velocity + features[:40].T @ errors / 40
        weights -= rate * velocity
    logits = features[40:] @ weights
    expected = {f"top{k}": top_k_accuracy_score(labels[40:], logits, k=k) for k in (1, 5)}

    train, test = ({"images": images[s], "labels": labels[s]} for s in np.s_[:40, 40:])
    scores = nh.probe(run, train, test=test, sgd_epochs=10, device="cpu")
    assert scores["sgd"] == pytest.approx({**expected, "epochs": 10}, abs=0.011)
    assert 1 / 8 < expected["top1"] < expected["top5"] < 1
