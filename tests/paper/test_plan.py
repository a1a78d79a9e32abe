import json
import math

import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main


def test_cifar_10_meets_the_bound_at_epoch_864(capsys):
    assert main(["plan", "--images", "50000", "--classes", "10", "--json"]) == 0
    result, n = json.loads(capsys.readouterr().out), 50_000 * 2 * 200
    assert (result["observed_share"], result["crossing_epoch"]) == (2e-5, 864)
    expected = 5 * 20 * 512 * math.log(20 * 512) * math.log(n) / (n * 5000)
    assert result["sufficient_share"] == pytest.approx(expected)


def test_the_assumptions_are_printed(capsys):
    assert main(["plan", "--images", "900", "--classes", "3", "--smallest-class", "50"]) == 0
    printed = capsys.readouterr().out
    assert "the rarest of 50 images" in printed
    assert "not a budget or a guarantee" in printed


@pytest.mark.parametrize(
    "mistake", [{"classes": 200}, {"images": "many"}, {"smallest_class": 51}, {"c0": 0}]
)
def test_a_mistake_is_named(mistake):
    with pytest.raises(nh.HarmonicsError, match=f"^{next(iter(mistake))} must be"):
        nh.plan(**{"images": 100, "classes": 2, **mistake})
