import copy

import pytest
import torch
from timm.optim import Muon as TimmMuon

from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.optimizers import Muon
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper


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


@pytest.mark.usefixtures("tiny_network")
@pytest.mark.parametrize(("optimizer", "moment"), [("muon", "momentum"), ("adamw", "exp_avg")])
def test_the_norms_and_the_projector_are_trained_as_asked(optimizer, moment, pixels):
    given = {"steps": 9, "batch_size": 8, "learning_rate": 0.1, "device": "cpu"}
    options = TrainOptions(norm_rate=3, projector_optimizer=optimizer, **given)
    setup = Setup(pixels, None, Request(options, {}), CustomParts())
    setup.calibrator.calibrate()
    stepper = Stepper(setup)
    stepper.train_step(0, stepper.schedule.warm_up)
    # AdamW's first step moves each parameter by its rate, which is a fiftieth of Muon's.
    bias = setup.encoder.backbone.blocks[0].norm.bias
    assert bias.abs().median().item() == pytest.approx(3 * 0.1 / 50, rel=1e-2)
    assert f"encoder.projector.0.weight.{moment}" in stepper.update.optimizers.state_dict()
