import numpy as np
import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.augment.presets import PRESETS, resolve_augmentation
from neural_harmonics.training.config.merging import gather_options
from neural_harmonics.training.config.options import TrainOptions


def gathered(config, given):
    return TrainOptions(**gather_options(config, given))


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "config.yaml"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("learning_rate: 0.001\nbatch_size: 64\n", "utf-8"),
        ("learning_rate: 1e-3\r\nbatch_size: '64'  # a note\r\n", "utf-8-sig"),
        ("learning_rate: 1e-3\r\nbatch_size: 064\r\n", "utf-16"),
        ('{"learning_rate": 1e-3, "batch_size": 64}', "utf-8"),
    ],
)
def test_files_as_people_save_them(config, text, encoding):
    expected = TrainOptions(learning_rate=0.001, batch_size=64)
    assert gathered(config(text, encoding), {}) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batch-size: 8", "Unknown config key 'batch-size'. Did you mean batch_size"),
        ("augment: {blurr: 1}", "Did you mean blur"),
        ("augment: sepia", "photos, overhead"),
        ("epochs: 1\nepochs: 2", "line 2, .* duplicate key"),
        ("epochs: 1\nminutes: 2", "one budget"),
        ("epochs: 2.5", "epochs must be a whole number, not"),
        ("minutes: 1,5", "minutes must be a number"),
        ("minutes: 1:30", "minutes must be a number"),
        ("minutes: .nan", "minutes must be"),
        ("batch_size: 1", "batch_size must be 2 or more, not 1"),
        ("fit: zoom", "one of stretch, crop, pad"),
        ("seed:", "seed must be a whole number"),
        ("projector: [8, 0]", "projector must be"),
        ("epochs=3", "option: value"),
        ("epochs: [", "not valid YAML"),
        ("format: 2", "Upgrade"),
    ],
)
def test_mistakes_are_named(config, text, cause):
    with pytest.raises(HarmonicsError, match=cause):
        gathered(config(text), {})


def test_given_options_win_and_retire_what_depended_on_them(config):
    tuned = "norm_rate: 10\nprojector_optimizer: muon\norientation: 0.1"
    path = config(f"method: rqmin\nloss: {{gamma: 1}}\nminutes: 5\nseed: 3\n{tuned}")
    options = gathered(path, {"method": "vicreg", "steps": np.int64(2), "seed": None})
    assert options == TrainOptions(method="vicreg", steps=2, seed=3)


def test_nested_settings_merge(config):
    path = config("loss: {gamma: 1}\naugment: overhead")
    options = gathered(path, {"loss": {"t": 2}, "augment": {"blur": 0.5}})
    assert options.loss == {"gamma": 1, "t": 2}
    assert vars(resolve_augmentation(options.augment)) == {**vars(PRESETS["overhead"]), "blur": 0.5}


@pytest.mark.parametrize(
    ("stored", "given", "gamma"),
    [
        (0.3, {"penalty": "quadratic"}, 0.04),
        (0.3, {"penalty": "quadratic", "gamma": 0.3}, 0.3),
        (0.5, {"penalty": "quadratic"}, 0.5),
        (0.3, {"t": 2}, 0.3),
    ],
)
def test_a_stored_default_gamma_follows_a_new_penalty(config, stored, given, gamma):
    path = config(f"loss: {{penalty: logarithmic, gamma: {stored}}}")
    assert gathered(path, {"loss": given}).loss["gamma"] == gamma
