"""All that an encoder does with images, apart from running its network. It needs no torch."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args

from neural_harmonics.array_types import Floats
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data, Dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.joining import Labelled
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.tiles import TileSource
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.features.extraction import FeatureExtractor, not_lined_up
from neural_harmonics.features.features import Features
from neural_harmonics.features.runtime import Layer, Library, Precision
from neural_harmonics.memory import keeping_memory
from neural_harmonics.models.runtime import NetworkRuntime
from neural_harmonics.options import convert

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder

# What a runtime gives for an image: one row, or what `Patches` or `Unpooled` makes of it.
Output = Literal["features", "patches", "blended patches", "unpooled"]

_STORED_FLAGS = ("is_precision_stated", "is_size_stated")


class Identity(NamedTuple):
    """Digests of a layer's weights and architecture, and of the same before any levelling."""

    weights: str
    architecture: str
    plain_weights: str
    plain_architecture: str
    has_users_code: bool


class Arithmetic(NamedTuple):
    """How a network is to be run.

    Attributes:
        is_precision_stated: The user chose the precision, so no command lowers it.
        is_size_stated: The user chose the size, so no image is seen at a smaller one.
        is_checked: The precision has been found to suit these images, so no job checks it again.
    """

    precision: Precision = "float32"
    library: Library = "auto"
    is_precision_stated: bool = False
    is_size_stated: bool = False
    is_checked: bool = False

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        given = {name: True for name in _STORED_FLAGS if header.get(name)}
        return cls(header.get("precision", "float32"), **given)  # type: ignore[arg-type]

    def to_header(self) -> dict[str, object]:
        """What the user stated holds for every later fit on the run."""
        flags: dict[str, object] = {name: True for name in _STORED_FLAGS if getattr(self, name)}
        return {} if self.precision == "float32" else flags | {"precision": self.precision}


class BaseEncoder:
    """`Encoder` holds its network, and `LazyEncoder` loads one only if it must."""

    preprocessing: Preprocessing
    run: Path | None
    reading: DataOptions = NO_OPTIONS
    arithmetic: Arithmetic = Arithmetic()
    # The model or run that it came from.
    origin: str | None = None
    output: Output = "features"
    # Its weights have learned a classifier's answers, and through those that one's labels.
    is_distilled: bool = False

    def features(
        self,
        data: Data,
        *,
        layer: Layer = "backbone",
        dims: int | None = None,
        **options: Annotated[Any, DataOptions, ReadOptions],
    ) -> Features:
        """Return the features of every image that can be read, with their ids.

        They are cached, so the network sees each image only once.

        Args:
            data: A `Dataset`, or anything that one takes. Every split is embedded.
            layer: backbone, which suits most uses; projector; or harmonics, which is the
                projector's output turned into eigenfunctions, smoothest first.
            dims: Keep only this many harmonics.
            **options: Those of `Dataset`. By default, images are read as they were for the run.
        """
        return self.features_of(Dataset.of(data, **options), layer, dims)

    def embed(
        self,
        images: Data,
        *,
        layer: Layer = "backbone",
        dims: int | None = None,
        **options: Annotated[Any, DataOptions, ReadOptions],
    ) -> Floats:
        """Return one float32 row for each image, in order.

        It takes what `features` takes. The rows have no ids, so an unusable file is an error. For
        the same reason, a run's tiles are cut from a path or a `Dataset`, but not from the items
        of a list or an array.

        Raises:
            HarmonicsError: If an image cannot be read, or does not suit the encoder.
        """
        encoder, source, must_line_up = self.lined_up(images, **options)
        extractor = encoder.for_images(source).extractor(layer, dims)
        return extractor.extract(source, must_line_up=must_line_up).values

    # What follows is for the rest of this package, and is no part of the public surface.

    def lined_up(self, images: Data, **options: Any) -> tuple[Self, Source, bool]:
        """Open images whose rows will have no ids, and say whether each file must give one row."""
        if self.reading.tile and not isinstance(images, str | os.PathLike | Dataset):
            options = {"tile": 0, **options}
        encoder, opened = self.open(dataset := Dataset.of(images, **options), is_quiet=True)
        opened.contents.warn_of_pictures_left_out()
        source = opened.contents.whole()
        if dataset.is_a_sequence and isinstance(source, TileSource) and len(source.grids) > 1:
            raise not_lined_up(f"The images are cut into tiles of {opened.contents.tile} px")
        return encoder, source, not opened.contents.tile

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.run or self.origin or "This encoder")

    @property
    def is_published(self) -> bool:
        return False

    @property
    def fastest_float(self) -> Precision:
        return "bfloat16" if self.has_bfloat16 else "float32"

    def open(
        self, dataset: Dataset, is_quiet: bool = False, uses_labels: bool = True
    ) -> tuple[Self, Labelled]:
        """List the data as this encoder reads it, and give an encoder that remembers how.

        What the data set states wins. Even when it `is_quiet`, nothing is left out without a word.
        """
        opened = dataset.open(self.reading, self.preprocessing.reading)
        if not is_quiet or any(opened.contents.left_out.values()):
            dataset.announce(opened.contents, uses_labels and not is_quiet)
        decoding = dataset.decoding(self.preprocessing.reading)
        encoder = self.with_preprocessing(replace(self.preprocessing, reading=decoding))
        encoder.reading = opened.contents.reading
        return encoder, opened

    def features_of(
        self,
        dataset: Dataset,
        layer: Layer = "backbone",
        dims: int | None = None,
        with_thumbnails: bool = False,
    ) -> Features:
        encoder, opened = self.open(dataset)
        source = opened.contents.whole()
        extractor = encoder.for_images(source).extractor(layer, dims)
        found = extractor.extract(
            source, thumbnails=extractor.thumbnails if with_thumbnails else None
        )
        whole = partial(encoder._whole_extractor, source, layer, dims)
        return replace(
            found,
            contents=opened.contents,
            has_given_labels=dataset.has_given_labels,
            whole_extractor=whole if self._has_makers_fit else None,
        )

    def extractor(self, layer: Layer = "backbone", dims: int | None = None) -> FeatureExtractor:
        if layer not in get_args(Layer):
            raise unknown("layer", layer, get_args(Layer))
        if self.arithmetic.library == "openvino":
            require(layer == "backbone", "layer", layer, "backbone with openvino")
        if dims is not None:
            dims, stored = convert("dims", dims, int), len(self.loaded().eigenvalues)
            require(layer == "harmonics", "layer", layer, "harmonics when dims is given")
            require(
                1 <= dims <= stored, "dims", dims, f"from 1 to the {stored} harmonics of this run"
            )
        return FeatureExtractor(NetworkRuntime(self, layer), dims)

    def for_images(self, source: Source) -> Self:
        """The encoder to use on `source`, in which no image's features depend on another image."""
        return self

    def settled_on(self, source: Source) -> Self:
        """The encoder for new work on `source`, such as a classifier or an audit.

        It sees each image whole, unless the user chose another fit, and it has one scale for
        `source` and for all later images.
        """
        return self._seeing_whole(source) if self._has_makers_fit else self

    def require_untaught(self) -> None:
        if self.is_distilled:
            raise HarmonicsError(
                f"{self.name} has learned a classifier's answers, so it would flatter any score or "
                "threshold from held-out labels.\nUse that classifier's run, and then distil again."
            )

    def own_run(self) -> Path:
        """For work that needs the other files of the encoder's run."""
        if self.run is None:
            raise HarmonicsError(
                f"{self.name} belongs to no run. Give one that fit or probe --out wrote."
            )
        return self.run

    def with_arithmetic(self, **changes: Any) -> Self:
        other = self.with_preprocessing(self.preprocessing)
        other.arithmetic = self.arithmetic._replace(**changes)
        return other

    def giving(self, output: Output) -> Self:
        other = self.with_preprocessing(self.preprocessing)
        other.output = output
        return other

    def without_economies(self) -> Self:
        """A copy with the precision that it had before any command lowered that."""
        if self.arithmetic.precision == "int8" and not self.arithmetic.is_precision_stated:
            return self.with_arithmetic(precision="bfloat16", is_checked=False)
        return self.with_arithmetic()

    def running(self) -> AbstractContextManager[object]:
        """The settings under which many batches run fastest."""
        return keeping_memory()

    @abstractmethod
    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """A copy that shares the weights, and whose own attributes may be set freely."""

    @abstractmethod
    def loaded(self) -> "Encoder":
        """The same encoder, with its network."""

    @property
    @abstractmethod
    def is_loaded(self) -> bool:
        """Whether `loaded` would cost nothing."""

    @property
    @abstractmethod
    def device_type(self) -> str: ...

    @property
    @abstractmethod
    def has_bfloat16(self) -> bool: ...

    @property
    @abstractmethod
    def num_features(self) -> int: ...

    @property
    @abstractmethod
    def patch(self) -> int:
        """The stride of the first convolution. A size should be a multiple of it."""

    @abstractmethod
    def identity(self, layer: Layer = "backbone") -> Identity: ...

    @abstractmethod
    def weights_digest(self) -> str:
        """The digest of the backbone's weights by which a run's other files name its encoder."""

    @abstractmethod
    def operations(self) -> int:
        """The number of them in one image's forward pass."""

    @abstractmethod
    def levelling(self) -> Floats | None:
        """For an adapted encoder, the matrix from its summaries to its features."""

    @abstractmethod
    def taps(self) -> list[int]:
        """The maps whose means follow the network's own features, in its summaries."""

    @abstractmethod
    def unpooled_side(self) -> int:
        """The side of the grid of patches that its features are pooled from, or else 0."""

    @property
    def _has_makers_fit(self) -> bool:
        """Whether new work replaces the fit. A run that loses nothing keeps its own."""
        return self.preprocessing.crops_unasked

    def _seeing_whole(self, source: Source) -> Self:
        cache = ImageCache(source, is_streaming=True)
        return self.with_preprocessing(self.preprocessing.whole_for(cache))

    def _whole_extractor(self, source: Source, layer: Layer, dims: int | None) -> FeatureExtractor:
        return self._seeing_whole(source).for_images(source).extractor(layer, dims)


AnyEncoder = TypeVar("AnyEncoder", bound=BaseEncoder)
