import numpy as np
import pytest
from sklearn.linear_model import Ridge

from neural_harmonics.classify.layer import logits_of, standardised
from neural_harmonics.classify.preview import Preview, _least_margin

WIDTH = 24
NO_START = np.zeros((WIDTH + 1, 3))


def blobs(rng, count, noise):
    """Logits that are sure of three classes, and summaries that see them through `noise`."""
    logits = 6 * np.eye(3)[rng.integers(3, size=count)] + rng.normal(size=(count, 3))
    mixing = np.random.default_rng(1).normal(size=(3, WIDTH))
    summaries = (logits + noise * rng.normal(size=(count, 3))) @ mixing + 5
    summaries += 0.1 * rng.normal(size=summaries.shape)
    return summaries.astype(np.float32), logits.astype(np.float32)


def test_the_layer_is_a_ridge_regression(rng):
    summaries, logits = blobs(rng, 300, 1)
    preview, _ = Preview.fit(summaries, logits, NO_START, WIDTH, 0)
    table = standardised(summaries)
    expected = Ridge(0.3 * WIDTH).fit(table, logits).predict(table)
    np.testing.assert_allclose(logits_of(preview.weights, summaries), expected, atol=0.01)


@pytest.mark.parametrize(("noise", "least", "most"), [(0.1, 0, 0.1), (2, 0.15, 0.6), (30, 0.9, 1)])
def test_new_images_lose_about_what_was_allowed_however_poor_the_preview(noise, least, most, rng):
    found = []
    for _ in range(12):
        preview, share = Preview.fit(*blobs(rng, 600, noise), NO_START, WIDTH, 0)
        summaries, logits = blobs(rng, 1000, noise)
        previews, _, in_doubt = preview(summaries)
        is_wrong = (previews.argmax(1) != logits.argmax(1)) & ~in_doubt
        found.append([is_wrong.mean(), share, in_doubt.mean()])
    loss, promised, share = np.mean(found, 0)
    assert loss < 0.009
    assert least <= share <= most
    assert share == pytest.approx(promised, abs=0.03)


def test_a_rare_class_that_the_preview_misses_is_not_given_up():
    logits = np.tile(np.float32([9, 0]), (1000, 1))
    previews = logits * np.linspace(0.1, 1, 1000, dtype=np.float32)[:, None]
    logits[700] = 0, 9
    assert _least_margin(previews, logits) == previews[700, 0]


def test_a_novel_image_is_in_doubt_however_sure_its_preview(rng):
    preview, _ = Preview.fit(*blobs(rng, 500, 0.1), NO_START, WIDTH, 0)
    assert preview(rng.normal(0, 50, (20, WIDTH)).astype(np.float32))[2].all()
