"""A plugin for pydicom, which decodes with imagecodecs what Pillow cannot."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)

# pydicom asks a plugin for these two names.
DECODER_DEPENDENCIES = dict.fromkeys(_JPEG + _JPEG_LS + _JPEG_2000, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: Any) -> bytearray:
    syntax = runner.transfer_syntax
    if syntax in _JPEG:
        # The file says what its colours are, and pydicom converts them.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    elif syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(stream)
    else:
        pixels = imagecodecs.jpeg2k_decode(stream)
    runner.set_option("planar_configuration", 0)
    return bytearray(pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}").tobytes())


def register() -> None:
    """Add this plugin to pydicom, which tries it only after its own decoders."""
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin("neural_harmonics", (__name__, decode_frame.__name__))
