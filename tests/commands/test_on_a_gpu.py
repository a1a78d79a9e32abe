"""The commands give on a GPU what they give on the CPU."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

import neural_harmonics as nh

pytestmark = pytest.mark.cuda


def least_cosine(first, second):
    centre = second.mean(0)
    return (normalize(first - centre) * normalize(second - centre)).sum(1).min()


@pytest.mark.parametrize("published", [True, False])
def test_features_agree(published, vit_folder, trained, pixels):
    on_gpu, on_cpu = (
        nh.load(vit_folder if published else trained, device=device, precision="float32")
        for device in ("cuda", "cpu")
    )
    assert on_gpu.device.type == "cuda"
    assert least_cosine(on_gpu.embed(pixels), on_cpu.embed(pixels)) > 0.999


@pytest.mark.parametrize("adapt", [True, False])
def test_a_classifier_from_a_gpu_predicts_alike_on_either(adapt, vit_folder, colours, tmp_path):
    fitted = nh.fit(colours, tmp_path, encoder=vit_folder, adapt=adapt, device="cuda")
    assert fitted.evaluation_.accuracy.value == 1
    on_gpu, on_cpu = (nh.predict(tmp_path, colours, device=device) for device in ("cuda", "cpu"))
    assert on_gpu["labels"] == on_cpu["labels"]
    np.testing.assert_allclose(on_gpu["probabilities"], on_cpu["probabilities"], atol=0.05)


def test_an_audit_finds_a_copy(vit_folder, rng):
    images = rng.integers(0, 256, (40, 8, 8, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    images[7] = images[3] * 0.9
    audit = nh.load(vit_folder, device="cuda").features(images).audit()
    assert [sorted(each) for each in audit.copies] == [["3", "7"]]


@pytest.mark.parametrize("role", ["init", "teacher"])
def test_a_published_model_helps_a_run(role, vit_folder, colours, pixels, tmp_path):
    options = {role: str(vit_folder), "steps": 8, "batch_size": 12, "image_size": 32}
    trained = nh.train(colours, tmp_path, device="cuda", **options)
    on_cpu = nh.load(tmp_path, device="cpu", precision="float32")
    assert least_cosine(trained.embed(pixels), on_cpu.embed(pixels)) > 0.99
