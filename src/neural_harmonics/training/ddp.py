"""DistributedDataParallel, with BatchNorm that sees the whole batch on CPUs as on GPUs."""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from timm.layers.norm_act import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from neural_harmonics.distributed import Distributed
from neural_harmonics.torchrun import tensor_group


def wrap_ddp(
    network: nn.Module, distributed: Distributed, device: torch.device, may_skip_parameters: bool
) -> nn.Module:
    """The result shares its tensors with `network`, which the main process can still run alone."""
    if distributed.world_size == 1:
        return network
    group = tensor_group(device)
    if device.type == "cuda":
        shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
        network = convert_sync_batchnorm(copy.deepcopy(network, shared), group)
    else:
        network = _SynchronisedOnCpus(network, distributed)
    return DistributedDataParallel(
        network, process_group=group, find_unused_parameters=may_skip_parameters
    )


class _SynchronisedOnCpus(nn.Module):
    """torch's SyncBatchNorm runs only on GPUs."""

    def __init__(self, network: nn.Module, distributed: Distributed) -> None:
        super().__init__()
        self.network, self._distributed = network, distributed

    def forward(self, *inputs: Any) -> Any:
        with _WholeBatchNorm(self._distributed):
            return self.network(*inputs)


class _WholeBatchNorm(TorchFunctionMode):
    def __init__(self, distributed: Distributed) -> None:
        super().__init__()
        self._distributed = distributed

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return self._normalise(*args, **kwargs)
        return func(*args, **(kwargs or {}))

    def _normalise(
        self,
        inputs: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float,
        eps: float,
        **_: Any,
    ) -> Tensor:
        values = inputs.float().movedim(1, -1)
        own = torch.var_mean(values.flatten(0, -2), 0, correction=0)
        variances, means = self._distributed.all_gather(torch.stack(own)).unbind(1)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean.detach(), momentum)
            running_var.lerp_(variance.detach(), momentum)
        outputs = (values - mean) * (variance + eps).rsqrt()
        outputs = outputs if weight is None else outputs * weight
        return (outputs if bias is None else outputs + bias).movedim(-1, 1).to(inputs.dtype)


def all_gather_batch(outputs: Tensor, distributed: Distributed) -> Tensor:
    """Join every process's shard (a, B / processes, …) into the whole batch (a, B, …)."""
    return distributed.all_gather(outputs).transpose(0, 1).flatten(1, 2)
