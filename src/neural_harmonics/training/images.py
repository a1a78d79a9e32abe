"""Getting the training images ready, and saying what was done to them."""

from neural_harmonics.console import say
from neural_harmonics.data.cache import Decoded, ImageCache
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.formats.common import Reading
from neural_harmonics.data.passes import Survey, report, require_few_skipped
from neural_harmonics.errors import HarmonicsError


def surveyed(cache: ImageCache, reading: Reading) -> Survey:
    """Read the headers, so that a fault in the whole set is refused before any decoding."""
    found = cache.survey(reading)
    require_few_skipped(cache.source, found.unreadable)
    return found


def prepared(cache: ImageCache, layout: Layout) -> Decoded:
    source, decoded = cache.source, cache.decoded_on_one_scale(layout)
    report(source, decoded.tally)
    if len(decoded.pixels) < 2:
        raise HarmonicsError(f"{source.name} has one usable image, and training needs at least 2.")
    if transparent := cache.survey(layout.reading).count(lambda header: header.flattened)[True]:
        say(f"{transparent:,} images have alpha, and are laid on white. --alpha band keeps it.")
    if ranges := decoded.layout.ranges:
        spans = ", ".join(
            f"{depth} from {low:g} to {high:g}" for depth, (low, high) in ranges.items()
        )
        say(f"The images mix depths, so each is scaled by its own range: {spans}.")
    return decoded
