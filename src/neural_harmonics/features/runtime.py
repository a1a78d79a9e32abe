"""What extraction needs of a network, whichever library runs it."""

from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from neural_harmonics.array_types import Floats
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.preprocessing import Preprocessing

Layer = Literal["backbone", "projector", "harmonics"]
Precision = Literal["bfloat16", "float32", "int8"]
Library = Literal["auto", "openvino", "torch"]


class Entry(NamedTuple):
    """The cache holds the first `width` summaries, or all of them, under this digest."""

    digest: str
    width: int | None = None


class Runtime(Protocol):
    """One layer of an encoder, ready to run.

    An adapted encoder runs in two stages: a published network summarises each image, and a matrix
    levels the summaries. The summaries are what is cached, so all adaptations of a network share
    them. Any other encoder's summaries are its features.

    Attributes:
        batch_size: The number of images to give it at once. `running` may change it.
        plain_width: For an adapted encoder, how many of the first summaries are the published
            network's own features. Otherwise 0.
        advice: A sentence on how a long job could be quicker, if there is one.
    """

    preprocessing: Preprocessing
    batch_size: int
    plain_width: int
    advice: str

    @property
    def fingerprint(self) -> Fingerprint:
        """That of the features."""

    @property
    def entries(self) -> list[Entry]:
        """What may be cached of each image. `level` needs the first, and other work the rest."""

    def running(self, images: int) -> AbstractContextManager[object]:
        """Prepare for a job of this many images, which says how much set-up it can earn back."""

    def summarise(self, batch: Pixels, are_views: bool = False) -> Floats:
        """Take stored pixels (N, H, W, C), or views (N, C, H, W) that are already in [0, 1]."""

    def level(self, summaries: Floats) -> Floats: ...

    def to_unit(self, pixels: Pixels, side: int | None = None) -> Floats:
        """From stored pixels to images (N, C, H, W) in [0, 1], perhaps resized to `side`."""
