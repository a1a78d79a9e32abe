"""Running an encoder in reduced precision, but only where that leaves its features alone."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.hardware import has_bfloat16
from neural_harmonics.logs import logger

if TYPE_CHECKING:
    from neural_harmonics.features.extraction import Layer
    from neural_harmonics.models.encoder import Encoder

Precision = Literal["bfloat16", "float32"]

# A few of DINOv2's images fall to 0.999, so a bar that high would leave the speed to chance.
_IMAGES_COMPARED, _LEAST_COSINE = 8, 0.995


class CheckedForward:
    """Evaluates in float32, or in bfloat16 if the hardware has it and the first images agree."""

    def __init__(self, encoder: "Encoder", layer: "Layer", precision: Precision | None) -> None:
        self._encoder, self._layer = encoder, layer
        is_wanted = (precision or encoder.default_precision) == "bfloat16"
        self._is_reduced = is_wanted and has_bfloat16(encoder.device)
        self._is_checked = not self._is_reduced
        if precision == "bfloat16" and not self._is_reduced:
            logger.warning("This hardware has no bfloat16, so the features are in float32.")

    def __str__(self) -> str:
        return "bfloat16" if self._is_reduced else "float32"

    def __call__(self, images: Tensor) -> Tensor:
        outputs = self._run(images, self._is_reduced)
        if not self._is_checked:
            self._is_checked, exact = True, self._run(images[:_IMAGES_COMPARED], False)
            cosine = functional.cosine_similarity(outputs[:_IMAGES_COMPARED], exact).min().item()
            if not cosine >= _LEAST_COSINE:
                logger.info(
                    f"bfloat16 changes these features (cosine {cosine:.4f}), so it is not used."
                )
                self._is_reduced = False
                return self(images)
        return outputs

    @torch.no_grad()
    def _run(self, images: Tensor, is_reduced: bool) -> Tensor:
        """In evaluation mode, so that batching changes nothing."""
        encoder, was_training = self._encoder, self._encoder.training
        try:
            with torch.autocast(images.device.type, torch.bfloat16, enabled=is_reduced):
                return encoder.eval()(images, self._layer).float()
        finally:
            encoder.train(was_training)
