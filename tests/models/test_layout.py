import pickle

import torch
from torch import nn

from neural_harmonics.models.layout import lay_out_for_speed


def test_a_strided_pointwise_stem_never_sees_its_channels_last():
    """Its gradient would crash the process, so the test looks at what the layer is given."""
    stem, other = nn.Conv2d(3, 8, 1, stride=2), nn.Conv2d(3, 8, 3)
    images = torch.rand(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    expected = stem(images)
    for layer in (stem, other):
        lay_out_for_speed(layer, image_channels=3)
    found = pickle.loads(pickle.dumps(stem))(images)
    torch.testing.assert_close(found, expected)
    assert found.is_contiguous()
    assert not expected.is_contiguous()
    assert not other.weight.is_contiguous()
