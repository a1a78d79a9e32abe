import json
import shutil
from functools import partial

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn

import neural_harmonics as nh
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.models.backbones import CustomConfig
from neural_harmonics.models.storage import EncoderState, save_encoder


@pytest.fixture(scope="module")
def encoder(trained):
    return nh.load(trained, device="cpu")


def test_an_image_embeds_alike_alone_and_in_a_batch(run, pixels):
    encoder = nh.load(run, device="cpu").train()
    np.testing.assert_allclose(encoder.embed(pixels[3:4]), encoder.embed(pixels)[3:4], atol=1e-4)
    assert encoder.training


def test_paths_arrays_and_tensors_embed_alike(encoder, pixels, tmp_path, save_image):
    paths = [save_image(tmp_path / f"{9 - i}.png", image) for i, image in enumerate(pixels[:4])]
    expected = encoder.embed(pixels[:4])
    assert (expected.shape, expected.dtype) == ((4, 512), np.float32)
    np.testing.assert_array_equal(encoder.embed(paths), expected)
    np.testing.assert_array_equal(encoder.embed(pixels[:4].astype(float)), expected)
    called = encoder(torch.from_numpy(pixels[:4]).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(called.detach(), expected, atol=1e-5)


def test_grey_images_suit_a_colour_encoder(encoder, pixels):
    as_colour = pixels[..., :1].repeat(3, axis=3)
    np.testing.assert_array_equal(encoder.embed(pixels[..., 0]), encoder.embed(as_colour))


def test_images_that_do_not_suit_the_encoder_are_refused(encoder, pixels, tmp_path, save_image):
    with pytest.raises(nh.HarmonicsError, match=r"from 0 to 1, .* 0 to 255"):
        encoder.embed(pixels / 255)
    with pytest.raises(nh.HarmonicsError, match="5 bands"):
        encoder.embed(np.zeros((2, 16, 16, 5), np.uint8))
    with pytest.raises(nh.HarmonicsError, match=r"gone\.png: No such file"):
        encoder.embed([save_image(tmp_path / "a.png", pixels[0]), tmp_path / "gone.png"])


def test_a_run_can_be_moved(run, encoder, pixels, tmp_path):
    moved = nh.load(shutil.copytree(run, tmp_path / "moved"), device="cpu")
    np.testing.assert_array_equal(moved.embed(pixels), encoder.embed(pixels))


def test_a_newer_format_is_refused(run, tmp_path):
    path = run / "encoder.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["neural_harmonics"])
    assert header["format"] == 6
    metadata = {"neural_harmonics": json.dumps({**header, "format": 99})}
    safetensors.torch.save_file(safetensors.torch.load_file(path), tmp_path / path.name, metadata)
    with pytest.raises(nh.HarmonicsError, match="Upgrade"):
        nh.load(tmp_path)


def test_a_cut_off_file_is_named(run, tmp_path):
    (tmp_path / "encoder.safetensors").write_bytes(
        (run / "encoder.safetensors").read_bytes()[:9000]
    )
    with pytest.raises(nh.HarmonicsError, match="damaged"):
        nh.load(tmp_path)


def test_a_misspelt_layer_is_refused_by_a_call_as_by_embed(encoder, pixels):
    for use in (partial(encoder, torch.zeros(2, 3, 16, 16)), partial(encoder.embed, pixels)):
        with pytest.raises(nh.HarmonicsError, match="Unknown layer 'backbon'"):
            use(layer="backbon")


def test_an_encoder_needs_no_run(pixels, tmp_path):
    scale = {"low": [0] * 3, "high": [255] * 3, "mean": [0.5] * 3, "std": [0.25] * 3}
    preprocessing = Preprocessing(16, "stretch", ReadOptions(), {"8-bit": [0, 255]}, **scale)
    encoder = nh.Encoder(nn.Identity(), CustomConfig("Identity"), [3], preprocessing)
    expected = (pixels.mean((1, 2)) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(nh.embed(encoder, pixels, tmp_path / "e.npy"), expected, atol=1e-5)
    copied = EncoderState.of(encoder).build_like(encoder)
    np.testing.assert_allclose(copied.embed(pixels), expected, atol=1e-5)
    with pytest.raises(nh.HarmonicsError, match="has no harmonics"):
        encoder.embed(pixels, layer="harmonics")
    with pytest.raises(nh.HarmonicsError, match="belongs to no run"):
        nh.predict(encoder, pixels)


def test_tied_and_channels_last_weights_are_saved(encoder, tmp_path):
    tied = nn.Conv2d(3, 3, 1)
    module = nn.Sequential(tied, tied, nn.Conv2d(3, 4, 3)).to(memory_format=torch.channels_last)
    own = nh.Encoder(module, CustomConfig("Sequential"), [4], encoder.preprocessing)
    save_encoder(own, tmp_path / "encoder.safetensors")
    stored = EncoderState.read(tmp_path / "encoder.safetensors").tensors
    torch.testing.assert_close(stored, dict(own.state_dict()), rtol=0, atol=0)
