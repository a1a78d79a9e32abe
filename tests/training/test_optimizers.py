import copy

import pytest
import torch
from timm.optim import Muon as TimmMuon

from neural_harmonics.training.optimizers import Muon


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (20, 5)])
def test_muon_equals_timms(shape):
    generator = torch.Generator().manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(shape, generator=generator))
    theirs = copy.deepcopy(ours)
    settings = {"ns_steps": 3, "ns_coefficients": "original", "adjust_lr_fn": "original"}
    optimizers = [
        Muon([ours], 0.06, 0.1, 0.8, torch.bfloat16),
        TimmMuon([theirs], 0.06, 0.1, momentum=0.8, nesterov=True, **settings),
    ]
    for _ in range(3):
        ours.grad = torch.randn(shape, generator=generator)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
