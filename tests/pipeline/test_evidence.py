"""A classifier's heat maps."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn

import neural_harmonics as nh
from neural_harmonics.display.heatmaps import heated
from neural_harmonics.models.attribution import _blocks

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores", "no_report")

CPU = {"device": "cpu"}


def spotted(count, seed, shape=(32, 32)):
    """Every other image has a red spot somewhere. Also gives the spots' centres."""
    rng = np.random.default_rng(seed)
    images = rng.integers(100, 130, (count, *shape, 3), np.uint8)
    centres = rng.integers(5, np.subtract(shape, 5), (count // 2, 2))
    for image, (y, x) in zip(images[1::2], centres, strict=True):
        image[y - 4 : y + 4, x - 4 : x + 4] = 255, 0, 0
    return images, np.arange(count) % 2, centres


@pytest.mark.parametrize("target", ["classes", "number"])
def test_the_heat_is_what_the_answer_loses_as_a_patch_turns_average(vit_folder, tmp_path, target):
    images, labels, _ = spotted(24, 0)
    fitted = nh.fit(images, labels=labels, encoder=vit_folder, adapt=False, target=target, **CPU)
    found = nh.predict(fitted, images[1:2], heatmaps=tmp_path)
    slopes = torch.tensor(fitted.predictor().head.layer[:-1]).double()
    if target == "classes":
        slopes = slopes[:, np.argsort(found["probabilities"][0])].diff(dim=1)
    network = transformers.AutoModel.from_pretrained(vit_folder).double().requires_grad_(False)
    process = transformers.AutoImageProcessor.from_pretrained(vit_folder)
    pixels, step = process([images[1]] * 17, return_tensors="pt").pixel_values.double(), 1e-4

    def nudge(_, given):
        """Each of the last 16 copies has one patch moved towards the mean."""
        patches = given[0][0, 1:].clone()
        given[0][range(1, 17), range(1, 17)] += step * (patches.mean(0) - patches)

    network.encoder.layer[3].register_forward_pre_hook(nudge)
    scores = (network(pixels).pooler_output @ slopes).numpy()
    grid = gaussian_filter(np.float32((scores[0] - scores[1:]) / step).reshape(4, 4), 0.6)
    expected = np.asarray(Image.fromarray(grid).resize((32, 32), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), expected, atol=0.01 * expected.max())


def test_the_peak_lies_on_the_spot_and_no_answer_changes(resnet_folder, tmp_path, save_image):
    images, labels, _ = spotted(60, 0, (36, 44))
    fitted = nh.fit(images, tmp_path / "run", labels=labels, encoder=resnet_folder, **CPU)
    images, _, centres = spotted(20, 1, (36, 44))
    for number, image in enumerate(images[1::2]):
        save_image(tmp_path / f"data/{number}.png", image)
    (tmp_path / "data/0 is damaged.png").write_bytes(b"not an image")
    plain = nh.predict(fitted, tmp_path / "data")
    found = nh.predict(tmp_path / "run", tmp_path / "data", heatmaps=tmp_path / "heat", **CPU)
    np.testing.assert_allclose(found["probabilities"], plain["probabilities"], atol=1e-5)
    heats = [np.load(tmp_path / f"heat/{number}.png.npy") for number in range(10)]
    peaks = [np.unravel_index(heat.argmax(), (36, 44)) for heat in heats]
    assert (np.abs(peaks - centres).max(1) <= 7).sum() >= 9
    assert Image.open(tmp_path / "heat/0.png.png").size == (44, 36)


def test_a_trained_network_has_heat_maps_and_is_left_as_it_was(trained, tmp_path):
    images, labels, _ = spotted(24, 0)
    fitted = nh.Classifier(encoder := nh.load(trained).loaded().train()).fit(images, labels)
    before = fitted.predict_proba(images)
    with torch.no_grad():
        nh.predict(fitted, images, heatmaps=tmp_path)
    assert np.load(tmp_path / "1.npy").std() > 0
    assert encoder.training
    assert not any(each._forward_pre_hooks for each in encoder.modules())
    np.testing.assert_array_equal(fitted.predict_proba(images), before)


def test_a_network_with_no_blocks_is_refused_before_any_work(tmp_path):
    images, labels, _ = spotted(24, 0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32**2, 8))
    encoder = nh.train(images, backbone=network, steps=1, image_size=32, **CPU)
    fitted = nh.Classifier(encoder).fit(images, labels)
    with pytest.raises(nh.HarmonicsError, match="no features that can be placed"):
        nh.predict(fitted, images, tmp_path / "t.csv", heatmaps=tmp_path / "heat")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("name", "kind", "count"), [("resnet18", "BasicBlock", 8), ("test_vit", "Block", 6)]
)
def test_the_blocks_are_the_networks_repeated_units(name, kind, count):
    with torch.device("meta"):
        network = timm.create_model(name)
    assert [type(each).__name__ for each in _blocks(network)] == [kind] * count


def test_an_orange_image_does_not_pass_for_heat():
    picture, heat = np.full((1, 2, 3), (255, 140, 0), np.uint8), np.float32([[0, 1]])
    calm, hot = np.ptp(heated(picture, heat)[0], axis=1).astype(int)
    assert hot > 2 * calm
