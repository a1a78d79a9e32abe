"""Making the transformers library's models, with no code but what is installed."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypedDict

import torch

from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.logs import shows_bars

# A config may name a repository of compiled kernels in either of these. None is torch's own code.
_INSTALLED_LAYERS = {"attn_implementation": None, "experts_implementation": None}
# What goes with an image that is given as a row of patches.
PATCH_ARGUMENTS = ("pixel_attention_mask", "spatial_shapes")


class LoadingReport(TypedDict):
    missing_keys: set[str]
    unexpected_keys: set[str]
    mismatched_keys: set[tuple[str, torch.Size, torch.Size]]


def transformers_library() -> ModuleType:
    """It takes seconds to import, so only a model that needs it pays for that."""
    import transformers

    return transformers


def image_model_class(config: Any, name: str) -> Any:
    """Return the class that embeds images for this config, before any weights are downloaded."""
    library = transformers_library()
    # AutoModel would drop the projection of an image tower that was published on its own.
    published = [each for each in config.architectures or () if each.endswith("WithProjection")]
    kind = getattr(library, published[0], None) if published else None
    kind = kind or library.MODEL_MAPPING.get(type(config), None)
    advice = "Choose an encoder of images, such as facebook/dinov2-small."
    if not isinstance(kind, type):
        raise HarmonicsError(
            f"{name} is a {config.model_type} model, which transformers opens only with the head "
            f"for its task, and not as an encoder. {advice}"
        )
    arguments = inspect.signature(image_method(kind)).parameters
    if "pixel_values" not in arguments:
        raise HarmonicsError(f"{name} is a {kind.__name__}, which takes no pixels. {advice}")
    needed = [
        argument.name
        for argument in arguments.values()
        if argument.default is argument.empty and argument.kind is not argument.VAR_KEYWORD
        if argument.name not in ("self", "pixel_values", *PATCH_ARGUMENTS)
    ]
    if needed := needed or [each for each in arguments if each == "input_ids"]:
        raise HarmonicsError(
            f"{name} is a {kind.__name__}, which takes {abbreviate(needed, 2)} beside an image. "
            f"{advice}"
        )
    return kind


def has_two_towers(model: Any) -> bool:
    return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")


def image_method(model: Any) -> Any:
    """Return the method, of a model or of its class, that takes images alone."""
    return model.get_image_features if has_two_towers(model) else model.forward


def load_model(
    kind: Any, source: str | None, config: Any, **options: Any
) -> tuple[Any, LoadingReport]:
    """Without `use_kernels`, the library would fetch compiled code once the model trains."""
    with quietly():
        return kind.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,  # The caller has the report, which says more.
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,
            **_INSTALLED_LAYERS,
            **options,
        )


def empty_model(kind: Any, config: Any) -> Any:
    """Its weights are not drawn, so they take neither time nor memory until they are loaded."""
    from transformers.initialization import no_init_weights

    with quietly(), no_init_weights():
        return kind._from_config(config, dtype=torch.float32, **_INSTALLED_LAYERS)


@contextmanager
def quietly() -> Iterator[None]:
    """The library would warn of the heads and the pooler that are left out on purpose."""
    logs = transformers_library().utils.logging
    verbosity = logs.get_verbosity()
    hides_bars = logs.is_progress_bar_enabled() and not shows_bars()
    logs.set_verbosity_error()
    if hides_bars:
        logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if hides_bars:
            logs.enable_progress_bar()
