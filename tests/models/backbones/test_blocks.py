import pytest
import timm
import transformers as hf

from neural_harmonics.models.backbones.blocks import transformer_blocks

SMALL = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: hf.Dinov2Model(hf.Dinov2Config(**SMALL)), 3),
        (lambda: hf.CLIPVisionModel(hf.CLIPVisionConfig(**SMALL)), 3),
        (lambda: hf.SwinModel(hf.SwinConfig(embed_dim=8, depths=[2, 3], num_heads=[1, 1])), 5),
        (lambda: timm.create_model("test_vit", depth=4), 4),
        (lambda: timm.create_model("test_resnet"), 0),
    ],
)
def test_blocks_are_counted_as_their_makers_count_them(build, count):
    assert len(transformer_blocks(build())) == count
