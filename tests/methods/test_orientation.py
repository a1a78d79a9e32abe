import numpy as np
import pytest
import torch

import neural_harmonics as nh
from neural_harmonics.methods.orientation import turn
from neural_harmonics.runs.files import METRICS_FILE, read_records

pytestmark = pytest.mark.usefixtures("no_report", "tiny_network")

SMALL = {"batch_size": 24, "views": 2, "orientation": 1, "device": "cpu"}


def test_the_ways_are_upright_upside_down_and_on_one_side():
    turned = turn(torch.tensor([[1, 2], [3, 4]]).expand(3, 1, 2, 2), torch.arange(3))
    assert turned.flatten(1).tolist() == [[1, 2, 3, 4], [3, 4, 1, 2], [1, 3, 2, 4]]


@pytest.mark.parametrize("has_sky", [True, False])
def test_the_term_falls_below_chance_only_if_the_images_have_a_top(rng, tmp_path, has_sky):
    sky = has_sky * np.linspace(150, 0, 16)[:, None, None]
    images = (rng.uniform(0, 100, (600, 16, 16, 3)) + sky).astype("uint8")
    nh.train(images, tmp_path, steps=19, **SMALL)
    lines = read_records(tmp_path / METRICS_FILE)[-4:]
    last = np.mean([line["terms"]["orientation"] for line in lines])
    assert last < 0.3 if has_sky else last == pytest.approx(np.log(3), abs=0.15)


@pytest.mark.parametrize("method", ["rqmin", "byol", "dino"])
def test_a_stopped_run_goes_on_with_its_head(pixels, tmp_path, during, method):
    options = {**SMALL, "batch_size": 6, "steps": 4, "checkpoint_minutes": 0, "method": method}
    whole = nh.train(pixels, **options)
    during(2, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nh.train(pixels, tmp_path, **options)
    assert nh.train(pixels, tmp_path, resume=True).weights_digest() == whole.weights_digest()


def test_it_goes_with_a_teacher(pixels, trained, tmp_path):
    nh.train(pixels, tmp_path, **{**SMALL, "batch_size": 6}, steps=2, teacher=str(trained))
    line = read_records(tmp_path / METRICS_FILE)[-1]
    terms = ["rayleigh", "orthogonality", "distillation", "orientation"]
    assert line["loss"] == pytest.approx(sum(line["terms"][name] for name in terms), rel=1e-3)


@pytest.mark.parametrize("augment", ["overhead", {"vertical_flip": 0.5}, {"rotation": 90}, abs])
def test_views_that_turn_images_over_are_refused(pixels, augment):
    with pytest.raises(nh.HarmonicsError, match="needs views that stay upright"):
        nh.train(pixels, steps=1, augment=augment, **SMALL)
