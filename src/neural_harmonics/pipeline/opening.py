"""A command's encoders and its data, opened once from its options."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

from neural_harmonics.data.dataset import READING_OPTIONS, Data, Dataset, Labels
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.features import Features
from neural_harmonics.models.base import AnyEncoder, BaseEncoder
from neural_harmonics.models.economy import economical
from neural_harmonics.models.opening import EncoderOptions
from neural_harmonics.options import keywords, validate

_OF_ENCODERS = keywords(EncoderOptions)
_OPTIONS = _OF_ENCODERS | READING_OPTIONS


def divide_options(
    data: Data, labels: Labels | None, options: Mapping[str, object]
) -> tuple[Dataset, EncoderOptions]:
    """This is quick, so that a mistake is refused before any model is loaded."""
    given = validate(_OPTIONS, {k: v for k, v in options.items() if v is not None}, "option")
    of_encoders = {name: given.pop(name) for name in _OF_ENCODERS.keys() & given}
    return Dataset.of(data, labels, **given), EncoderOptions(**of_encoders)


def settled_features(
    encoder: BaseEncoder, dataset: Dataset, with_thumbnails: bool = False
) -> Features:
    """Features that are compared only among themselves, and so may take the data's own scale."""
    encoder, opened = encoder.open(dataset)
    encoder = economical(encoder, opened.contents.whole())
    return encoder.features_of(dataset, with_thumbnails=with_thumbnails)


def reading_like(encoder: AnyEncoder, others: Sequence[BaseEncoder]) -> AnyEncoder:
    """An encoder with no tiles or bands of its own takes those on which the `others` agree."""
    readings = {other.reading for other in others} - {NO_OPTIONS}
    if encoder.reading != NO_OPTIONS or not readings:
        return encoder
    values = {each.name: {getattr(r, each.name) for r in readings} for each in fields(DataOptions)}
    agreed = {name: found.pop() for name, found in values.items() if len(found) == 1}
    if not agreed.get("band_pattern"):
        agreed.pop("bands", None)
    other = encoder.with_preprocessing(encoder.preprocessing)
    other.reading = DataOptions(**agreed)
    return other


def require_same_images(ours: Source, theirs: Source, encoder: BaseEncoder) -> None:
    if list(ours.ids) != list(theirs.ids):
        raise HarmonicsError(
            f"{encoder.name} makes other images of {ours.name} than the encoder that it is to be "
            "compared with. Give all of them one --tile or --band-pattern."
        )
