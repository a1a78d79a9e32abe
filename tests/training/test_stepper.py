import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from neural_harmonics.hardware import can_compile
from neural_harmonics.methods import METHODS
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper

EVERY_AUGMENTATION = dict.fromkeys(
    ["quarter_turns", "vertical_flip", "blur", "rotation", "solarise", "noise"], 0.5
)


@pytest.fixture
def make_stepper(pixels, tmp_path):
    def make(device="cpu", module=None, **options):
        options = {"batch_size": 8, "augment": EVERY_AUGMENTATION, "device": device, **options}
        request = Request(TrainOptions(**options), {})
        setup = Setup(pixels, tmp_path, request, CustomParts(backbone=module))
        setup.calibrator.calibrate()
        return Stepper(setup, setup.consult_teacher())

    return make


def test_a_step_depends_on_the_weights_and_its_number_alone(make_stepper):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Dropout(0.5))
    unbroken, resumed = make_stepper(module=module), make_stepper(module=module)
    for step in range(4):
        unbroken.train_step(step, 0.5)
    resumed.setup.encoder.load_state_dict(unbroken.setup.encoder.state_dict())
    expected = unbroken.train_step(4, 0.5)["loss"]
    torch.rand(5)
    assert resumed.train_step(4, 0.5)["loss"] == expected
    assert not torch.equal(resumed.views(4, 1.0)[0], resumed.views(7, 1.0)[0])


@pytest.mark.parametrize("method", METHODS)
def test_a_step_never_reads_a_value_back(make_stepper, method):
    tags = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tags.extend(func.tags)
            return func(*args, **(kwargs or {}))

    stepper = make_stepper(method=method)
    with Watch():
        loss = stepper.train_step(0, 0.5)["loss"]
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(tags)
        loss.item()
    assert torch.Tag.data_dependent_output in tags


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_step_that_is_not_finite_spares_weights_and_statistics(make_stepper, fault, device):
    stepper = make_stepper(device, backbone="compact", compile=False)
    stepper.train_step(0, 0.5)
    encoder, layer = stepper.setup.encoder, stepper.setup.encoder.backbone[2][0]
    before = copy.deepcopy(encoder.state_dict())
    if fault == "forward":
        hook = layer.register_forward_hook(lambda _, __, output: output * torch.inf)
    else:
        hook = layer.weight.register_hook(lambda gradient: gradient * torch.nan)
    assert stepper.train_step(1, 0.5)["loss"].isnan()
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    hook.remove()
    assert stepper.train_step(2, 0.5)["loss"].isfinite()
    assert stepper.train_step(3, 0.5)["loss"].isfinite()
    assert not torch.equal(layer.weight, before["backbone.2.0.weight"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_compiling_leaves_the_loss_unchanged(make_stepper, device):
    if not can_compile(torch.device(device)):
        pytest.skip("no compiler")
    settings = {"module": torch.nn.Conv2d(3, 8, 3), "projector": (8,), "precision": "float32"}
    # Tracing is what our code can break. Building C++ from the trace would take most of a minute.
    with torch.compiler.set_stance(force_backend="aot_eager" if device == "cpu" else None):
        eager, compiled = (make_stepper(device, compile=flag, **settings) for flag in (False, True))
        for step in range(3):
            torch.testing.assert_close(
                compiled.train_step(step, 0.5), eager.train_step(step, 0.5), rtol=1e-2, atol=1e-3
            )


def test_a_compiler_that_fails_is_done_without(make_stepper, capsys, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("no such header")

    torch.compiler.reset()
    monkeypatch.setattr("neural_harmonics.training.config.defaults.can_compile", lambda _: True)
    settings = {"module": torch.nn.Conv2d(3, 8, 3), "projector": (8,)}
    with torch.compiler.set_stance(force_backend=broken):
        eager, failed = (make_stepper(compile=flag, **settings) for flag in (False, True))
        assert "Training goes on without it" in capsys.readouterr().err
        assert failed.train_step(0, 0.5) == eager.train_step(0, 0.5)


@pytest.mark.cuda
def test_a_gpu_holds_the_data_and_sees_the_cpus_views(make_stepper):
    # Noise is drawn on the device, so it alone differs.
    augment = {**EVERY_AUGMENTATION, "noise": 0}
    options = {"backbone": "compact", "precision": "float32", "augment": augment}
    on_cpu, on_gpu = make_stepper("cpu", **options), make_stepper("cuda", **options)
    assert on_gpu.setup.loader._resident.is_cuda
    torch.testing.assert_close(
        on_gpu.views(3, 1.0)[0].cpu(), on_cpu.views(3, 1.0)[0], rtol=0, atol=1e-3
    )
    assert torch.equal(on_gpu.setup.loader.batch(3).cpu(), on_cpu.setup.loader.batch(3))


@pytest.mark.cuda
@pytest.mark.parametrize("method", [*METHODS, "with a teacher"])
def test_a_gpu_step_never_waits_for_the_device(make_stepper, method, trained):
    kind = {"method": method} if method in METHODS else {"teacher": str(trained)}
    stepper = make_stepper("cuda", compile=False, **kind)
    for step in range(4):  # Recording the graph waits, once.
        stepper.train_step(step, 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = [stepper.train_step(step, 0.5) for step in range(4, 8)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert terms[-1]["loss"].isfinite()


def assert_same_steps(tried, ordinary, progresses):
    def weights(stepper):
        # An autograd graph kept on the default stream would break the recording.
        return torch.cat([p.detach().flatten() for p in stepper.setup.encoder.parameters()])

    for step, progress in enumerate(progresses):
        # Rounding would grow from step to step, so each starts from the same weights.
        ordinary.setup.encoder.load_state_dict(tried.setup.encoder.state_dict())
        before = weights(tried)
        terms = [stepper.train_step(step, progress) for stepper in (tried, ordinary)]
        torch.testing.assert_close(*terms, rtol=1e-3, atol=1e-4)
        ours, expected = weights(tried) - before, weights(ordinary) - before
        assert (ours - expected).norm() < 0.02 * expected.norm()


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_replayed_steps_equal_ordinary_ones_as_rates_and_sizes_change(make_stepper, optimizer):
    options = {"backbone": "compact", "precision": "float32", "early_scale": 0.5, "compile": False}
    replayed, ordinary = (
        make_stepper("cuda", optimizer=optimizer, cuda_graph=flag, **options)
        for flag in (True, False)
    )
    assert_same_steps(replayed, ordinary, np.linspace(0.6, 0.99, 12))
    assert replayed.update.replay._graph is not None


@pytest.mark.cuda
def test_a_replayed_step_that_is_not_finite_is_skipped(make_stepper):
    stepper = make_stepper("cuda", backbone="compact", compile=False)
    for step in range(5):
        stepper.train_step(step, 0.5)
    before = copy.deepcopy(stepper.setup.encoder.state_dict())
    assert stepper.update([stepper.views(5, 1.0)[0] * torch.nan], 0.5)["loss"].isnan()
    torch.testing.assert_close(stepper.setup.encoder.state_dict(), before, rtol=0, atol=0)
    assert stepper.train_step(6, 0.5)["loss"].isfinite()


@pytest.mark.cuda
@pytest.mark.parametrize("fault", ["reads a value", "waits", "copies", "reads a gradient"])
def test_a_step_that_cannot_be_recorded_is_taken_as_usual(make_stepper, fault, capsys):
    options = {"backbone": "compact", "precision": "float32", "compile": False}
    failing, ordinary = (make_stepper("cuda", cuda_graph=flag, **options) for flag in (True, False))
    assert failing.update.replay
    assert not ordinary.update.replay
    layer = failing.setup.encoder.backbone[2][0]
    if fault == "reads a gradient":
        layer.weight.register_hook(lambda gradient: gradient + 0 * gradient.sum().item())
    else:
        action = {
            "reads a value": lambda x: x.sum().item(),
            "waits": lambda _: torch.cuda.synchronize() or 0,
            "copies": lambda _: torch.zeros(1).cuda(),
        }[fault]
        layer.register_forward_hook(lambda _, __, output: output + 0 * action(output))
    assert_same_steps(failing, ordinary, [0.9] * 7)
    assert failing.update.replay is None
    assert capsys.readouterr().err.count("could not be recorded") == 1
    assert torch.cuda.current_stream() == torch.cuda.default_stream()

    later = make_stepper("cuda", **options)
    assert_same_steps(later, make_stepper("cuda", cuda_graph=False, **options), [0.9] * 6)
    assert later.update.replay._graph is not None


def test_the_weights_are_saved_by_one_copy_for_each_type(make_stepper):
    copied = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            copied.append({str(tensor.dtype) for tensor in args[0]})
            return func(*args, **(kwargs or {}))

    guard = make_stepper(backbone="compact").update._guard
    with Watch():
        guard.save()
    assert copied == [{"torch.float32"}, {"torch.int64"}]
