"""How a feature was made."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.files import digest_of

if TYPE_CHECKING:
    from neural_harmonics.data.preprocessing import Preprocessing


@dataclass(frozen=True)
class Fingerprint:
    """Everything besides an image itself that decides its features.

    Both caches are keyed by it, and a classifier stores it. The digest covers every field of every
    part, so a field that is added to one of them cannot be forgotten. The image cache holds pixels,
    and leaves the parts about the network empty.

    Attributes:
        reading: How files are joined and cut into images.
        preprocessing: How an image is decoded, resized and scaled.
        weights: A digest of the network's weights.
        layer: Which of the network's outputs is taken.
        runtime: The library and the kind of device that run the network.
        precision: That of its arithmetic.
        architecture: A digest of the network's layers and their settings.
    """

    reading: DataOptions
    preprocessing: "Preprocessing | DecodeSpec | ReadOptions"
    weights: str = ""
    layer: str = ""
    runtime: str = ""
    precision: str = ""
    architecture: str = ""

    @cached_property
    def digest(self) -> str:
        """A short text that differs whenever any field does."""
        return digest_of([asdict(self)])
