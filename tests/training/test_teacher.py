import json
import shutil
import signal

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn import functional

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.data.opening import open_contents
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.methods import METHODS
from neural_harmonics.methods.distillation import distilling
from neural_harmonics.models import runtime
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.runs.files import read_config
from neural_harmonics.training import teacher as teacher_module
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper
from neural_harmonics.training.teacher import Targets

pytestmark = pytest.mark.usefixtures(
    "no_report", "quick_finish", "narrow_network", "without_bfloat16"
)

SHORT = {"steps": 4, "batch_size": 8, "image_size": 16, "device": "cpu"}
UNCHANGED = {"crop_area": 1, "horizontal_flip": 0, "jitter": 0, "grey": 0}


def prepared(data, teacher, folder, **options):
    options = TrainOptions(teacher=str(teacher), **{**SHORT, **options})
    return Setup(data, folder / "run", Request(options, {}), CustomParts())


def centred(features):
    directions = features / np.linalg.norm(features, axis=1, keepdims=True)
    directions -= directions.mean(0)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


@pytest.fixture
def many(rng):
    return rng.integers(0, 256, (700, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_the_teacher_sees_the_files_as_embed_would(fit, timm_folder, save_image, rng, tmp_path):
    """The run's own cache has 24 px, one file is unreadable, and one holds three images."""
    pictures = rng.integers(0, 256, (12, 40, 56, 3), dtype=np.uint8)
    for number, picture in enumerate(pictures[:9]):
        save_image(tmp_path / "data" / f"{number}.png", picture)
    (tmp_path / "data" / "4 broken.png").write_bytes(b"no picture")
    pages = {"save_all": True, "append_images": [*map(Image.fromarray, pictures[10:])]}
    save_image(tmp_path / "data" / "9.tif", pictures[9], **pages)

    setup = prepared(tmp_path / "data", timm_folder, tmp_path, fit=fit, stack="images")
    expected = centred(nh.load(timm_folder, fit=fit).embed(pictures))
    np.testing.assert_allclose(setup.consult_teacher()[np.arange(12)], expected, atol=2e-3)


def test_each_view_is_given_the_target_of_its_own_image(many, vit_folder, tmp_path):
    setup = prepared(many, vit_folder, tmp_path, steps=1, augment=UNCHANGED)
    stepper = Stepper(setup, targets := setup.consult_teacher())
    assert len(targets.rows) < len(many) / 2
    views, given = stepper.views(3, 1.0)
    for view, target in zip(views[1], given, strict=True):
        row = np.abs(many - 255 * view.permute(1, 2, 0).numpy()).sum((1, 2, 3)).argmin()
        stored = targets.features[targets.rows == row].sum(0)
        assert torch.equal(target, stored.float())
    assert given.any(1).sum() >= 4


def test_an_image_that_the_teacher_has_not_seen_gets_zeros():
    targets = Targets(np.array([7, 2, 4]), torch.tensor([[7.0], [2.0], [4.0]]))
    assert targets[np.arange(9)].flatten().tolist() == [0, 0, 2, 0, 4, 0, 0, 7, 0]


def test_the_term_is_the_mean_cosine_distance_of_the_taught_images_views(trained):
    torch.manual_seed(0)
    encoder, plain = nh.load(trained), METHODS["vicreg"].create({}, BackboneTraits())
    method = distilling(plain, 5, weight=3.0)
    method.setup(encoder)
    plain.setup(encoder)
    views, targets = torch.rand(2, 6, 3, 16, 16), functional.normalize(torch.randn(6, 5))
    targets[[1, 4]] = 0
    terms, own = method.loss(method([views, targets])), plain.loss(plain([views]))

    taught = [0, 2, 3, 5]
    predictions = torch.stack([method.to_teacher(encoder(each[taught])) for each in views])
    expected = 3 * (1 - functional.cosine_similarity(predictions, targets[taught], dim=2)).mean()
    torch.testing.assert_close(terms["distillation"], expected)
    torch.testing.assert_close(terms["loss"], own["loss"] + expected)
    assert method.loss(method([views, 0 * targets]))["distillation"] == 0


def test_a_student_learns_what_only_its_teacher_knows(pixels, trained, monkeypatch, tmp_path):
    """The images are noise, and the teacher puts them in three classes."""
    rows, options = np.arange(len(pixels)), {**SHORT, "steps": 24, "augment": UNCHANGED}
    known = Targets.of(rows, torch.eye(3)[rows % 3])
    monkeypatch.setattr(teacher_module.Teacher, "embed", lambda *_: known)

    def agreement(run, **teacher):
        found = centred(nh.train(pixels, run, **options, **teacher).embed(pixels))
        nearest = (found @ found.T - 2 * np.eye(len(rows))).argmax(1)
        return np.mean(nearest % 3 == rows % 3)

    assert agreement(tmp_path / "taught", teacher=trained) == 1
    assert agreement(tmp_path / "alone") < 0.6


def test_a_stopped_run_ends_as_an_unbroken_one_without_its_teacher(
    many, vit_folder, during, tmp_path
):
    teacher = shutil.copytree(vit_folder, tmp_path / "teacher")
    options = {**SHORT, "steps": 21, "batch_size": 4, "teacher": teacher}
    nh.train(many, tmp_path / "unbroken", **options)
    during(2, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        nh.train(many, tmp_path / "stopped", **options)
    shutil.rmtree(teacher)
    nh.train(many, tmp_path / "stopped", resume=True, **options)
    unbroken, resumed = (
        tmp_path / name / "encoder.safetensors" for name in ("unbroken", "stopped")
    )
    assert unbroken.read_bytes() == resumed.read_bytes()


@pytest.mark.parametrize(("spent", "images"), [(0, 180), (20, 120)])
def test_the_teacher_stops_at_its_share_of_the_minutes_that_are_left(
    spent, images, many, vit_folder, clock, monkeypatch, tmp_path, capsys
):
    embed_batch = FeatureExtractor.embed_batch

    def slowly(self, pixels, cache):
        clock.now += len(pixels) / 10
        return embed_batch(self, pixels, cache)

    monkeypatch.setattr(FeatureExtractor, "embed_batch", slowly)
    monkeypatch.setattr(runtime, "_PIXELS_PER_BATCH", 20 * 32**2)
    setup = prepared(many, vit_folder, tmp_path, steps=None, minutes=1)
    assert len(set(setup.consult_teacher(spent).rows)) == images
    assert "Give the run a longer budget" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "size"), [({}, 24), ({"steps": 10**5}, 32), ({"teacher_size": 40}, 40)]
)
def test_a_short_budget_shrinks_the_teachers_images_to_whole_patches(
    options, size, many, vit_folder, monkeypatch, tmp_path
):
    monkeypatch.setattr(runtime, "_REDUCED_SIZE", 20)
    monkeypatch.setattr(runtime, "_FEWEST_PATCHES", 2)
    setup = prepared(many, vit_folder, tmp_path, **{"steps": 1, **options})
    assert setup.config.teacher_size == setup.teacher.encoder.preprocessing.size == size


@pytest.mark.parametrize(("share", "size"), [(1, 32), (0.6, 24), (0.3, 16), (0.01, 16)])
def test_the_teacher_has_the_largest_size_at_which_it_sees_every_image(
    share, size, many, vit_folder, monkeypatch, tmp_path
):
    monkeypatch.setattr(teacher_module, "reduced_size", lambda *_: 16)
    monkeypatch.setattr(teacher_module.Teacher, "_affordable", lambda *_: share * len(many))
    assert prepared(many, vit_folder, tmp_path).config.teacher_size == size


def test_the_command_says_what_it_did_and_its_config_trains_again(
    colours, vit_folder, tmp_path, capsys
):
    run, flags = tmp_path / "run", ["--steps=3", "--batch-size=8", "--device=cpu"]
    assert not cli.main(["train", str(colours), f"--out={run}", f"--teacher={vit_folder}", *flags])
    said = capsys.readouterr().err
    assert "at 32 px" in said
    assert "orthogonal," not in said
    assert "embedded 36 of the 36 images" in said
    config = read_config(run / "config.yaml")
    assert (config["teacher_size"], config["teacher_weight"], config["views"]) == (32, 6, 2)
    assert "distillation" in json.loads((run / "metrics.jsonl").read_text().split("\n")[0])["terms"]

    nh.train(colours, tmp_path / "again", config=run / "config.yaml")
    again = tmp_path / "again" / "encoder.safetensors"
    assert again.read_bytes() == (run / "encoder.safetensors").read_bytes()


def test_deep_images_of_many_bands_have_a_published_teacher(timm_folder, rng, tmp_path):
    images = rng.integers(0, 4000, (16, 16, 16, 5), dtype=np.uint16)
    settled = nh.load(timm_folder, fit="stretch").settled_on(open_contents(images).whole())
    expected = centred(settled.embed(images))
    found = prepared(images, timm_folder, tmp_path).consult_teacher()[np.arange(16)]
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "./nowhere"}, "does not exist"),
        ({"teacher": ""}, "a published model or a run"),
        ({"teacher": None, "teacher_size": 64}, "for a run with a --teacher"),
        ({"teacher_size": 64}, "16, the size of"),
        ({"teacher": torch.nn.Identity()}, "a run's folder or a model's name"),
        ({"method": "byol"}, "cannot have a --teacher"),
        ({"data": np.ones((9, 16, 16, 5), np.uint8)}, "The teacher .* it has 5 bands"),
        ({"data": np.full((9, 16, 16, 3), 0.5)}, "Rescale"),
    ],
)
def test_a_mistake_is_refused_before_the_run_begins(options, message, pixels, trained, tmp_path):
    with pytest.raises(nh.HarmonicsError, match=message):
        nh.train(out=tmp_path / "run", **{"data": pixels, "teacher": trained, **SHORT, **options})
    assert not (tmp_path / "run").exists()


def test_a_run_cannot_replace_its_teacher(pixels, run):
    before = (run / "encoder.safetensors").read_bytes()
    with pytest.raises(nh.HarmonicsError, match="which it learns from"):
        nh.train(pixels, run, teacher=run, overwrite=True, **SHORT)
    assert (run / "encoder.safetensors").read_bytes() == before


def test_a_size_that_the_teacher_cannot_take_is_named_if_given_and_otherwise_avoided(
    many, vit_folder, monkeypatch, tmp_path
):
    config = transformers.Dinov2Config.from_pretrained(vit_folder, patch_size=16)
    teacher = shutil.copytree(vit_folder, tmp_path / "teacher")
    transformers.AutoModel.from_config(config).save_pretrained(teacher)
    with pytest.raises(nh.HarmonicsError, match=r"8 px images. Choose another --teacher-size"):
        prepared(many, teacher, tmp_path, teacher_size=8)
    monkeypatch.setattr(teacher_module, "reduced_size", lambda *_: 8)
    monkeypatch.setattr(teacher_module.Teacher, "_affordable", lambda *_: 1)
    assert prepared(many, teacher, tmp_path, steps=1).config.teacher_size == 32


def test_outputs_too_wide_for_the_batch_are_warned_of(pixels, trained, tmp_path, capsys):
    prepared(pixels, trained, tmp_path, projector=(16, 40))
    assert "16 views cannot make 40 outputs orthogonal" in capsys.readouterr().err
