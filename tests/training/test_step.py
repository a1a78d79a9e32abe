import copy

import numpy as np
import pytest
import torch
from timm.optim import Muon as TimmMuon
from torch.utils._python_dispatch import TorchDispatchMode

from neural_harmonics import losses
from neural_harmonics.hardware import can_compile
from neural_harmonics.training.calibration import first_batches, fit_whitening
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.method import Method
from neural_harmonics.training.optimizers import Muon
from neural_harmonics.training.origin import choose_start
from neural_harmonics.training.setup import set_up
from neural_harmonics.training.step import Stepper

EVERY_AUGMENTATION = dict.fromkeys(
    ["quarter_turns", "vertical_flip", "blur", "rotation", "solarise", "noise"], 0.5
)


@pytest.fixture
def stepper(pixels, tmp_path):
    def make(device="cpu", method="rqmin", module=None, **options):
        options = TrainOptions(**{"batch_size": 8, "augment": EVERY_AUGMENTATION, **options})
        loss = Method.choose(method, {})
        start = choose_start(options, module, torch.device(device))
        parts = set_up(pixels, tmp_path, options, loss, start, torch.device(device))
        fit_whitening(parts.encoder, first_batches(parts.encoder, parts.feed))
        return Stepper(parts.encoder, parts.feed, parts.plan)

    return make


def test_each_epoch_visits_images_once_in_an_order_fixed_by_seed_and_epoch():
    def order(seed, steps):
        feed = Feed(np.arange(21.0).reshape(21, 1, 1, 1), 5, seed, torch.device("cpu"))
        return torch.cat([feed.batch(step) for step in steps]).flatten().tolist()

    both = order(0, range(8))
    assert len(set(both[:20])) == len(set(both[20:])) == 20
    assert both[:20] != both[20:]
    assert order(0, [6, 1]) == both[30:35] + both[5:10]
    assert order(1, range(8)) != both


def test_a_step_depends_on_the_weights_and_its_number_alone(stepper):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Dropout(0.5))
    unbroken, resumed = stepper(module=module), stepper(module=module)
    for step in range(4):
        unbroken(step, 0.5)
    resumed.encoder.load_state_dict(unbroken.encoder.state_dict())
    expected = unbroken(4, 0.5)["loss"]
    torch.rand(5)
    assert resumed(4, 0.5)["loss"] == expected
    assert not torch.equal(resumed.views(4, 16), resumed.views(7, 16))


@pytest.mark.parametrize("method", losses.__all__)
def test_a_step_never_reads_a_value_back(stepper, method):
    tags = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tags.extend(func.tags)
            return func(*args, **(kwargs or {}))

    take_step = stepper(method=method)
    with Watch():
        loss = take_step(0, 0.5)["loss"]
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(tags)
        loss.item()
    assert torch.Tag.data_dependent_output in tags


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_step_that_is_not_finite_spares_weights_and_statistics(stepper, fault, device):
    take_step = stepper(device, backbone="compact", compile=False)
    take_step(0, 0.5)
    encoder, layer = take_step.encoder, take_step.encoder.backbone[2][0]
    before = copy.deepcopy(encoder.state_dict())
    if fault == "forward":
        hook = layer.register_forward_hook(lambda _, __, output: output * torch.inf)
    else:
        hook = layer.weight.register_hook(lambda gradient: gradient * torch.nan)
    assert take_step(1, 0.5)["loss"].isnan()
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    hook.remove()
    assert take_step(2, 0.5)["loss"].isfinite()
    assert take_step(3, 0.5)["loss"].isfinite()
    assert not torch.equal(layer.weight, before["backbone.2.0.weight"])


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (20, 5)])
def test_muon_equals_timms(shape):
    generator = torch.Generator().manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(shape, generator=generator))
    theirs = copy.deepcopy(ours)
    settings = {"ns_steps": 3, "ns_coefficients": "original", "adjust_lr_fn": "original"}
    optimizers = [
        Muon([ours], 0.06, 0.1, torch.bfloat16),
        TimmMuon([theirs], 0.06, 0.1, momentum=0.9, nesterov=True, **settings),
    ]
    for _ in range(3):
        ours.grad = torch.randn(shape, generator=generator)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_compiling_leaves_the_loss_unchanged(stepper, device):
    if not can_compile(torch.device(device)):
        pytest.skip("no compiler")
    settings = {"module": torch.nn.Conv2d(3, 8, 3), "projector": (8,), "precision": "float32"}
    eager, compiled = (stepper(device, compile=flag, **settings) for flag in (False, True))
    # Tracing is what our code can break. Building C++ from the trace would take most of a minute.
    with torch.compiler.set_stance(force_backend="aot_eager" if device == "cpu" else None):
        for step in range(3):
            torch.testing.assert_close(compiled(step, 0.5), eager(step, 0.5), rtol=1e-2, atol=1e-3)


@pytest.mark.cuda
def test_a_gpu_holds_the_data_and_sees_the_cpus_views(stepper):
    # Noise is drawn on the device, so it alone differs.
    augment = {**EVERY_AUGMENTATION, "noise": 0}
    options = {"backbone": "compact", "precision": "float32", "augment": augment}
    on_cpu, on_gpu = stepper("cpu", **options), stepper("cuda", **options)
    assert on_gpu.feed._resident.is_cuda
    torch.testing.assert_close(on_gpu.views(3, 16).cpu(), on_cpu.views(3, 16), rtol=0, atol=1e-3)
    assert torch.equal(on_gpu.feed.batch(3).cpu(), on_cpu.feed.batch(3))


@pytest.mark.cuda
@pytest.mark.parametrize("method", losses.__all__)
def test_a_gpu_step_never_waits_for_the_device(stepper, method):
    take_step = stepper("cuda", method, compile=False)
    for step in range(4):  # Recording the graph waits, once.
        take_step(step, 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = [take_step(step, 0.5) for step in range(4, 8)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert terms[-1]["loss"].isfinite()


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_replayed_steps_equal_ordinary_ones_as_rates_and_sizes_change(stepper, optimizer):
    options = {"backbone": "compact", "precision": "float32", "early_scale": 0.5, "compile": False}
    replayed, ordinary = (stepper("cuda", optimizer=optimizer, **options) for _ in range(2))
    ordinary._step = ordinary._learn

    def weights(take_step):
        # An autograd graph kept on the default stream would break the recording.
        return torch.cat([p.detach().flatten() for p in take_step.encoder.parameters()])

    for step, progress in enumerate(np.linspace(0.6, 0.99, 12)):
        # Rounding would grow from step to step, so each starts from the same weights.
        ordinary.encoder.load_state_dict(replayed.encoder.state_dict())
        before = weights(replayed)
        terms = [take_step(step, progress) for take_step in (replayed, ordinary)]
        torch.testing.assert_close(*terms, rtol=1e-3, atol=1e-4)
        ours, expected = weights(replayed) - before, weights(ordinary) - before
        assert (ours - expected).norm() < 0.02 * expected.norm()
    assert replayed._step._graph is not None


@pytest.mark.cuda
def test_a_replayed_step_that_is_not_finite_is_skipped(stepper):
    take_step = stepper("cuda", backbone="compact", compile=False)
    for step in range(5):
        take_step(step, 0.5)
    before = copy.deepcopy(take_step.encoder.state_dict())
    assert take_step._step(take_step.views(5, 16) * torch.nan)["loss"].isnan()
    torch.testing.assert_close(take_step.encoder.state_dict(), before, rtol=0, atol=0)
    assert take_step(6, 0.5)["loss"].isfinite()
