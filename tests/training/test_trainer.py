import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from neural_harmonics.hardware import can_compile
from neural_harmonics.methods import METHODS
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.trainer import Trainer

EVERY_AUGMENTATION = dict.fromkeys(
    ["quarter_turns", "vertical_flip", "blur", "rotation", "solarise", "noise"], 0.5
)


@pytest.fixture
def make_trainer(pixels, tmp_path):
    def make(device="cpu", module=None, **options):
        options = {"batch_size": 8, "augment": EVERY_AUGMENTATION, "device": device, **options}
        request = Request(TrainOptions(**options), {})
        trainer = Trainer(pixels, tmp_path, request, CustomParts(backbone=module))
        trainer.targets = trainer.consult_teacher()
        trainer.calibrate()
        trainer.prepare_steps()
        return trainer

    return make


def test_a_step_depends_on_the_weights_and_its_number_alone(make_trainer):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Dropout(0.5))
    unbroken, resumed = make_trainer(module=module), make_trainer(module=module)
    for step in range(4):
        unbroken.train_step(step, 0.5)
    resumed.encoder.load_state_dict(unbroken.encoder.state_dict())
    expected = unbroken.train_step(4, 0.5)["loss"]
    torch.rand(5)
    assert resumed.train_step(4, 0.5)["loss"] == expected
    assert not torch.equal(resumed.views(4, 1.0)[0], resumed.views(7, 1.0)[0])


@pytest.mark.parametrize("method", METHODS)
def test_a_step_never_reads_a_value_back(make_trainer, method):
    tags = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tags.extend(func.tags)
            return func(*args, **(kwargs or {}))

    trainer = make_trainer(method=method)
    with Watch():
        loss = trainer.train_step(0, 0.5)["loss"]
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(tags)
        loss.item()
    assert torch.Tag.data_dependent_output in tags


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_step_that_is_not_finite_spares_weights_and_statistics(make_trainer, fault, device):
    trainer = make_trainer(device, backbone="compact", compile=False)
    trainer.train_step(0, 0.5)
    encoder, layer = trainer.encoder, trainer.encoder.backbone[2][0]
    before = copy.deepcopy(encoder.state_dict())
    if fault == "forward":
        hook = layer.register_forward_hook(lambda _, __, output: output * torch.inf)
    else:
        hook = layer.weight.register_hook(lambda gradient: gradient * torch.nan)
    assert trainer.train_step(1, 0.5)["loss"].isnan()
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    hook.remove()
    assert trainer.train_step(2, 0.5)["loss"].isfinite()
    assert trainer.train_step(3, 0.5)["loss"].isfinite()
    assert not torch.equal(layer.weight, before["backbone.2.0.weight"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_compiling_leaves_the_loss_unchanged(make_trainer, device):
    if not can_compile(torch.device(device)):
        pytest.skip("no compiler")
    settings = {"module": torch.nn.Conv2d(3, 8, 3), "projector": (8,), "precision": "float32"}
    eager, compiled = (make_trainer(device, compile=flag, **settings) for flag in (False, True))
    # Tracing is what our code can break. Building C++ from the trace would take most of a minute.
    with torch.compiler.set_stance(force_backend="aot_eager" if device == "cpu" else None):
        for step in range(3):
            torch.testing.assert_close(
                compiled.train_step(step, 0.5), eager.train_step(step, 0.5), rtol=1e-2, atol=1e-3
            )


def test_a_compiler_that_fails_is_done_without(make_trainer, capsys, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("no such header")

    torch.compiler.reset()
    monkeypatch.setattr("neural_harmonics.training.config.defaults.can_compile", lambda _: True)
    settings = {"module": torch.nn.Conv2d(3, 8, 3), "projector": (8,)}
    with torch.compiler.set_stance(force_backend=broken):
        eager, failed = (make_trainer(compile=flag, **settings) for flag in (False, True))
        assert "Training goes on without it" in capsys.readouterr().err
        assert failed.train_step(0, 0.5) == eager.train_step(0, 0.5)


@pytest.mark.cuda
def test_a_gpu_holds_the_data_and_sees_the_cpus_views(make_trainer):
    # Noise is drawn on the device, so it alone differs.
    augment = {**EVERY_AUGMENTATION, "noise": 0}
    options = {"backbone": "compact", "precision": "float32", "augment": augment}
    on_cpu, on_gpu = make_trainer("cpu", **options), make_trainer("cuda", **options)
    assert on_gpu.loader._resident.is_cuda
    torch.testing.assert_close(
        on_gpu.views(3, 1.0)[0].cpu(), on_cpu.views(3, 1.0)[0], rtol=0, atol=1e-3
    )
    assert torch.equal(on_gpu.loader.batch(3).cpu(), on_cpu.loader.batch(3))


@pytest.mark.cuda
@pytest.mark.parametrize("method", [*METHODS, "with a teacher"])
def test_a_gpu_step_never_waits_for_the_device(make_trainer, method, trained):
    kind = {"method": method} if method in METHODS else {"teacher": str(trained)}
    trainer = make_trainer("cuda", compile=False, **kind)
    for step in range(4):  # Recording the graph waits, once.
        trainer.train_step(step, 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = [trainer.train_step(step, 0.5) for step in range(4, 8)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert terms[-1]["loss"].isfinite()


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_replayed_steps_equal_ordinary_ones_as_rates_and_sizes_change(make_trainer, optimizer):
    options = {"backbone": "compact", "precision": "float32", "early_scale": 0.5, "compile": False}
    replayed, ordinary = (make_trainer("cuda", optimizer=optimizer, **options) for _ in range(2))
    ordinary.update.replay = None

    def weights(trainer):
        # An autograd graph kept on the default stream would break the recording.
        return torch.cat([p.detach().flatten() for p in trainer.encoder.parameters()])

    for step, progress in enumerate(np.linspace(0.6, 0.99, 12)):
        # Rounding would grow from step to step, so each starts from the same weights.
        ordinary.encoder.load_state_dict(replayed.encoder.state_dict())
        before = weights(replayed)
        terms = [trainer.train_step(step, progress) for trainer in (replayed, ordinary)]
        torch.testing.assert_close(*terms, rtol=1e-3, atol=1e-4)
        ours, expected = weights(replayed) - before, weights(ordinary) - before
        assert (ours - expected).norm() < 0.02 * expected.norm()
    assert replayed.update.replay._graph is not None


@pytest.mark.cuda
def test_a_replayed_step_that_is_not_finite_is_skipped(make_trainer):
    trainer = make_trainer("cuda", backbone="compact", compile=False)
    for step in range(5):
        trainer.train_step(step, 0.5)
    before = copy.deepcopy(trainer.encoder.state_dict())
    assert trainer.update([trainer.views(5, 1.0)[0] * torch.nan], 0.5)["loss"].isnan()
    torch.testing.assert_close(trainer.encoder.state_dict(), before, rtol=0, atol=0)
    assert trainer.train_step(6, 0.5)["loss"].isfinite()
