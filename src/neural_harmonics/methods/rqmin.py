"""RQMin, the paper's method and the default."""

from collections.abc import Mapping

from neural_harmonics import losses
from neural_harmonics.logs import logger
from neural_harmonics.losses.rqmin import DEFAULT_GAMMA
from neural_harmonics.methods.base import Method
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.models.encoder import Encoder


class RQMin(Method):
    name = "rqmin"
    loss_function = losses.rqmin
    default_views = 4
    supports_cuda_graph = takes_quick_heads = True
    recipes = {
        "paper": {"loss": {"penalty": "logarithmic", "gamma": 0.3}},
        "small": {"loss": {"gamma": 0.9}},  # The best of five trials, by benchmarks/tuning.py.
    }

    @classmethod
    def default_settings(cls, backbone: BackboneTraits) -> dict[str, object]:
        penalty = "exponential" if backbone.prefers_contrast else "logarithmic"
        preferred = {"sphere": backbone.prefers_sphere, "penalty": penalty}
        return super().default_settings(backbone) | preferred

    @classmethod
    def implied_settings(cls, settings: Mapping[str, object]) -> dict[str, object]:
        return {"gamma": DEFAULT_GAMMA.get(str(settings.get("penalty", "logarithmic")))}

    def rehearse(self, encoder: Encoder, views: int, batch_size: int) -> None:
        super().rehearse(encoder, views, batch_size)
        rows, width = views * batch_size, encoder.num_outputs
        usual = self.default_projector(encoder.backbone_config.traits, batch_size)[-1]
        if width > max(rows, usual) and self.loss_settings["penalty"] != "exponential":
            logger.warning(
                f"{rows} views cannot make {width} outputs orthogonal, so the penalty will stay "
                "high. Raise --batch-size, or narrow the last layer of --projector."
            )
