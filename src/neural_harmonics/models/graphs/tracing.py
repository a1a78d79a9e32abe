"""From a torch module to OpenVINO's model of it."""

import warnings
from typing import Any

import torch
from torch import nn

from neural_harmonics.models.graphs.library import openvino
from neural_harmonics.models.state_dicts import detached


@torch.no_grad()
def traced(network: nn.Module, shape: tuple[int, ...]) -> Any:
    """The model takes only this shape, so whatever the network does with shapes is recorded truly.

    This is what `convert_model` does. That also reports each conversion, and inspects every
    attribute of the modules, at which transformers logs warnings.
    """
    frontend = openvino().frontend.FrontEndManager().load_by_framework("pytorch")
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder
    from openvino.passes import ConstantFolding, Manager

    frozen = detached(network)
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        script = torch.jit.trace(lambda x: frozen(x), torch.zeros(shape), check_trace=False)
        decoder = TorchScriptPythonDecoder(script)  # The frontend does not keep it alive.
        model = frontend.convert(frontend.load(decoder))
    model.reshape(shape)
    # What is folded now need not be folded at each compilation.
    (passes := Manager()).register_pass(ConstantFolding())
    passes.run_passes(model)
    return model
