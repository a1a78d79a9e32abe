import numpy as np
import pytest

import neural_harmonics as nh


@pytest.fixture
def with_bfloat16(monkeypatch):
    """Where the hardware lacks it, torch emulates it."""
    monkeypatch.setattr("neural_harmonics.models.encoder.has_bfloat16", lambda _: True)


@pytest.mark.usefixtures("with_bfloat16")
def test_only_a_published_model_has_bfloat16_unasked(timm_folder, trained, pixels):
    for name, default in [(timm_folder, "bfloat16"), (trained, "float32")]:
        found = {
            precision: nh.load(name, device="cpu", precision=precision).embed(pixels)
            for precision in (None, "bfloat16", "float32")
        }
        np.testing.assert_array_equal(found[None], found[default])
        error = np.linalg.norm(found["bfloat16"] - found["float32"]) / np.linalg.norm(
            found["float32"]
        )
        assert 0 < error < 0.045


@pytest.mark.usefixtures("with_bfloat16")
def test_bfloat16_is_given_up_where_it_changes_the_features(timm_folder, pixels, capsys):
    encoder = nh.load(timm_folder, device="cpu")
    # Adding 100 and taking it away leaves little of a bfloat16 number.
    encoder.backbone.register_forward_hook(lambda _, __, features: features + 100 - 100)
    exact = encoder.with_arithmetic(precision="float32").embed(pixels)
    np.testing.assert_array_equal(encoder.embed(pixels), exact)
    assert "bfloat16 changes these features" in capsys.readouterr().err


def test_a_long_job_says_how_long_and_what_a_smaller_size_would_save(
    timm_folder, pixels, clock, capsys
):
    def take_two_seconds_an_image(_, inputs):
        clock.now += 2 * len(inputs[0])

    encoder = nh.load(timm_folder, image_size=192, device="cpu")
    encoder.backbone.register_forward_pre_hook(take_two_seconds_an_image)
    encoder.with_arithmetic(precision="float32").embed(pixels)
    assert capsys.readouterr().err.splitlines() == [
        "The rest will take about 0:00:32. "
        "--image-size 96 would take about 25% of that, and lose accuracy."
    ]
