"""Decodes the frames of a DICOM file to their stored values.

This module is also a plugin for pydicom, whose own decoders of lossless and 12-bit JPEG are under the GPL.
"""

import functools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from imagenorm.formats.dicom import headers
from imagenorm.formats.pixels import Unreadable, blaming_the_file

_PLUGIN = "imagenorm"
_DEEP_JPEG = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")


def is_available(syntax: str) -> bool:
    return syntax in _DEEP_JPEG


def decode_jpeg(frame: bytes, runner: Any) -> bytes:
    try:
        with blaming_the_file("imagecodecs"):
            return _jpeg_samples(frame, runner)
    except Unreadable:
        raise
    except Exception as error:
        raise headers.PluginBug(error) from None


def _jpeg_samples(frame: bytes, runner: Any) -> bytes:
    import imagecodecs

    space = "RGB" if runner.samples_per_pixel == 3 else None  # The same in and out: pydicom converts colours.
    samples = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    samples = samples.astype(f"<u{runner.bits_allocated // 8}")
    if runner.pixel_representation:
        spare = runner.bits_allocated - runner.bits_stored
        samples = (samples << spare).view(f"<i{samples.itemsize}") >> spare
    return samples.tobytes()


@functools.cache
def _register() -> None:
    import pydicom

    for syntax in _DEEP_JPEG:
        pydicom.pixels.get_decoder(syntax).add_plugin(_PLUGIN, (__name__, decode_jpeg.__name__))


def check_can_decode(header: Any) -> None:
    import pydicom

    _register()
    syntax = header.file_meta.get("TransferSyntaxUID")
    try:
        is_read = not syntax or pydicom.pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        is_read = False
    if not is_read:
        name = syntax.name if syntax in pydicom.uid.AllTransferSyntaxes else "a private one"
        raise Unreadable(f"its compression ({name}) is not read; decompress it first, as with gdcmconv --raw")


def frames(stream: IO[bytes], header: Any, numbers: list[int]) -> Iterator[np.ndarray]:
    """Returns an iterator over the stored samples of the frames at the indices `numbers`, without rescaling."""
    from pydicom import pixels, uid

    syntax = header.file_meta.get("TransferSyntaxUID")
    source: Any = stream
    if not syntax or syntax == uid.DeflatedExplicitVRLittleEndian:  # These cannot be read a frame at a time.
        source = whole = headers.read_header(stream, with_pixels=True)
        uncompressed = uid.ExplicitVRLittleEndian if whole.original_encoding[1] else uid.ExplicitVRBigEndian
        whole.file_meta.TransferSyntaxUID = uncompressed
    plugin = _PLUGIN if syntax in _DEEP_JPEG else ""
    # A codestream holds the samples alone, whatever HighBit says.
    is_whole_words = not syntax or syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless)
    if is_whole_words and (shift := headers.low_bit(header)):
        words = pixels.iter_pixels(source, indices=numbers, bits_stored=header.HighBit + 1)
        return (frame >> shift for frame in words)
    return pixels.iter_pixels(source, indices=numbers, decoding_plugin=plugin)
