import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from neural_harmonics.models.backbones.fourier import FourierConv2d, convolve


@pytest.mark.parametrize("side", range(2, 9))
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_outputs_and_gradients_equal_torchs_convolution(side, layout):
    torch.manual_seed(side)
    shapes = (5, 7, side, side), (4, 7, 3, 3), (5, 4, side, side)
    maps, weight, above = (torch.randn(shape).to(memory_format=layout) for shape in shapes)

    def results(function, dtype):
        inputs = [tensor.to(dtype).requires_grad_() for tensor in (maps.clone(), weight.clone())]
        outputs = function(*inputs)
        return outputs, *torch.autograd.grad(outputs, inputs, above.to(dtype))

    exact = results(lambda *inputs: functional.conv2d(*inputs, padding=1), torch.float64)
    torch.testing.assert_close(results(convolve, torch.float64), exact)
    for ours, expected in zip(results(convolve, torch.float32), exact, strict=True):
        assert (ours - expected).norm() < 2e-6 * expected.norm()
    for ours, expected in zip(results(convolve, torch.bfloat16), exact, strict=True):
        assert (ours - expected).norm() < 1e-2 * expected.norm()


def test_maps_and_their_gradients_stay_channels_last_under_autocast():
    maps = torch.randn(4, 3, 5, 5).to(torch.bfloat16, memory_format=torch.channels_last)
    with torch.autocast("cpu"):
        outputs = FourierConv2d(3, 2, 3, padding=1, bias=False)(maps.requires_grad_())
    for tensor in (outputs, *torch.autograd.grad(outputs, maps, torch.ones_like(outputs))):
        assert tensor.dtype == torch.bfloat16
        assert tensor.is_contiguous(memory_format=torch.channels_last)


def test_filters_learn_from_maps_that_need_no_gradient():
    layer, maps = FourierConv2d(3, 2, 3, padding=1, bias=False), torch.randn(4, 3, 5, 5)
    ours, expected = (
        torch.autograd.grad(layer.train(mode)(maps).square().sum(), layer.weight)
        for mode in (True, False)
    )
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "stride", "training", "is_cheaper"),
    [
        ((6, 6), 1, True, True),
        ((6, 6), 1, False, False),
        ((6, 6), 2, True, False),
        ((6, 5), 1, True, False),
        ((9, 9), 1, True, False),
    ],
)
def test_only_training_on_small_square_maps_saves_work(shape, stride, training, is_cheaper):
    work = []
    for kind in (FourierConv2d, torch.nn.Conv2d):
        with FlopCounterMode(display=False) as counter:
            kind(128, 128, 3, stride, 1, bias=False).train(training)(torch.zeros(32, 128, *shape))
        work.append(counter.get_total_flops())
    assert work[0] < work[1] / 2 if is_cheaper else work[0] == work[1]
