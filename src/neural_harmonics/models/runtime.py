"""Running an encoder with torch, in reduced precision where that leaves its features alone."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional
from xxhash import xxh3_128

from neural_harmonics.array_types import Floats
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.features.runtime import Layer
from neural_harmonics.files import digest_of
from neural_harmonics.hardware import has_bfloat16, tuned_for_throughput
from neural_harmonics.logs import logger
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.backbones.levelled import LevelledNet

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder

# A few of DINOv2's images fall to 0.999, so a bar that high would leave the speed to chance.
_IMAGES_COMPARED, _LEAST_COSINE = 8, 0.995
_PIXELS_PER_BATCH = 256 * 32 * 32
# A CPU is faster while a batch's activations stay in its cache.
_SMALLEST_BATCH, _SMALLEST_ON_A_CPU = 32, 8
# DINO's small crops, which such models have learned to recognise, are about this size.
_REDUCED_SIZE, _FEWEST_PATCHES = 96, 7
_SHARE_WORTH_SAYING = 0.5
_NOT_SETTINGS = ("training", "name_or_path")
_KNOWN_CODE = ("neural_harmonics", "timm", "torch", "torchvision", "transformers")


class TorchRuntime:
    """The `Runtime` of any encoder. It uses bfloat16 only if the first images agree in it."""

    def __init__(self, encoder: "Encoder", layer: Layer) -> None:
        self._encoder, self._layer, self.preprocessing = encoder, layer, encoder.preprocessing
        is_levelled = layer == "backbone" and isinstance(encoder.backbone, LevelledNet)
        self._levelled: LevelledNet | None = encoder.backbone if is_levelled else None  # type: ignore[assignment]
        self.plain_width = encoder.num_features if is_levelled else 0
        self._is_reduced = encoder.precision == "bfloat16" and has_bfloat16(encoder.device)
        self._is_checked = not self._is_reduced

        size = self.preprocessing.size
        smallest = _SMALLEST_ON_A_CPU if encoder.device.type == "cpu" else _SMALLEST_BATCH
        self.batch_size, self.advice = max(smallest, _PIXELS_PER_BATCH // size**2), ""
        if encoder.is_published:
            small = reduced_size(encoder)
            if (share := (small / size) ** 2) < _SHARE_WORTH_SAYING:
                self.advice = (
                    f"--image-size {small} would take about {share:.0%} of that, and lose accuracy."
                )

    @property
    def fingerprint(self) -> Fingerprint:
        return self._fingerprint_of(self._weights, self._architecture)

    @cached_property
    def cache_keys(self) -> tuple[str, str] | None:
        if _has_users_code(self._encoder):
            return None
        if not self._levelled:
            return (self.fingerprint.digest,) * 2
        inner = self._levelled.summariser
        plain = self._fingerprint_of(
            _weights_of(inner.network), _architecture_of(inner.config, inner.network)
        )
        summaries = replace(plain, layer=f"backbone and maps {inner.taps}") if inner.taps else plain
        return summaries.digest, plain.digest

    def running(self) -> AbstractContextManager[object]:
        return tuned_for_throughput(self._encoder.device)

    def summarise(self, batch: Pixels, are_views: bool = False) -> Floats:
        encoder, images = self._encoder, torch.from_numpy(batch)
        images = encoder.resize(images.to(encoder.device) if are_views else encoder.to_unit(images))
        outputs = self._run(images, self._is_reduced)
        if not self._is_checked:
            self._is_checked, exact = True, self._run(images[:_IMAGES_COMPARED], False)
            cosine = functional.cosine_similarity(outputs[:_IMAGES_COMPARED], exact).min().item()
            if not cosine >= _LEAST_COSINE:
                logger.info(
                    f"bfloat16 changes these features (cosine {cosine:.4f}), so it is not used."
                )
                self._is_reduced, outputs = False, self._run(images, False)
        return outputs.cpu().numpy()

    def level(self, summaries: Floats) -> Floats:
        if not self._levelled:
            return summaries
        return (torch.from_numpy(summaries) @ self._levelled.levelling.cpu()).numpy()

    def to_unit(self, pixels: Pixels, side: int | None = None, is_half: bool = False) -> Floats:
        images = self._encoder.to_unit(torch.from_numpy(pixels))
        if side:
            images = functional.interpolate(images, side, mode="bilinear", antialias=True)
        return (images.half() if is_half else images).contiguous().cpu().numpy()

    @cached_property
    def _weights(self) -> str:
        encoder = self._encoder
        digests = [_weights_of(encoder.backbone)]
        if self._layer != "backbone":
            digests.append(_weights_of(encoder.projector))
        if self._layer == "harmonics" and encoder.harmonics:
            digests += [xxh3_128(x.tobytes()).hexdigest() for x in vars(encoder.harmonics).values()]
        return "-".join(digests)

    @cached_property
    def _architecture(self) -> str:
        encoder = self._encoder
        heads = [] if self._layer == "backbone" else [encoder.projector]
        return _architecture_of(encoder.backbone_config, encoder.backbone, *heads)

    def _fingerprint_of(self, weights: str, architecture: str) -> Fingerprint:
        encoder, precision = self._encoder, "bfloat16" if self._is_reduced else "float32"
        runtime = f"torch on {encoder.device.type}"
        return Fingerprint(
            encoder.reading,
            self.preprocessing,
            weights,
            self._layer,
            runtime,
            precision,
            architecture,
        )

    @torch.no_grad()
    def _run(self, images: Tensor, is_reduced: bool) -> Tensor:
        """In evaluation mode, so that batching changes nothing."""
        encoder, modes = self._encoder, {each: each.training for each in self._encoder.modules()}
        try:
            with torch.autocast(images.device.type, torch.bfloat16, enabled=is_reduced):
                if any(modes.values()):
                    encoder.eval()
                if self._levelled:
                    return self._levelled.summariser(encoder.standardise(images))
                return encoder(images, self._layer).float()
        finally:
            for module in filter(modes.get, modes):
                module.training = True


def reduced_size(encoder: "Encoder", least: int = 0) -> int:
    """The size to run a published model at when its own is too slow: a whole number of patches."""
    layers = (each for each in encoder.backbone.modules() if isinstance(each, nn.Conv2d))
    patch = next((layer.stride[0] for layer in layers), 1)
    return patch * max(math.ceil(max(_REDUCED_SIZE, least) / patch), _FEWEST_PATCHES)


def _weights_of(network: nn.Module) -> str:
    return _digest(network.state_dict().values())


def _architecture_of(config: BackboneConfig, *networks: nn.Module) -> str:
    """A user may have swapped an activation, or set another kind of pooling."""
    modules = [module for network in networks for module in network.modules()]
    kinds = [type(module).__name__ for module in modules]
    settings = [
        f"{name}={value!r}"
        for module in modules
        for name, value in vars(module).items()
        if name not in _NOT_SETTINGS and not name.startswith("_")
        if isinstance(value, int | float | str | tuple | None)
    ]
    buffers = _digest(buffer for network in networks for buffer in network.buffers())
    return digest_of([config.to_json(), kinds, settings, buffers])


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = xxh3_128()
    for tensor in tensors:
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _has_users_code(encoder: "Encoder") -> bool:
    """A module or a hook of the user's own may change while its weights do not."""
    code: list[object] = []
    for module in encoder.modules():
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        code += [type(module), module.forward, *hooks]
    libraries = {str(getattr(each, "__module__", "")).partition(".")[0] for each in code}
    return encoder.backbone_config.needs_module or not libraries.issubset(_KNOWN_CODE)
