"""Decodes images to the graph's pixels without TensorFlow, for the formats and options that tests show to be equal."""

import functools

import numpy as np

from imagenorm.core.masked import Masked, both, map_layers
from imagenorm.core.options import Image
from imagenorm.formats import declared_pixels, photos, problems
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.pixels import accepted, convert_numpy, resize_numpy


class NativeReader:
    """A reader of one feature. It caches its decisions per kind of image, as they cost more than a small decode."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._can_resize = image.size is None or resize_numpy.can_resize(image)
        self._bare_length = accepted.bare_length(image)
        self._decoder_for = functools.cache(functools.partial(photos.decoder_for, image=image))
        self._dtype = np.dtype(image.pixel_dtype)
        self._ready_channels = None if accepted.applies_kept_alpha(image) else image.pixel_channels
        self._ready_shapes: dict[object, tuple[int, ...]] = {}  # Of the kinds of array that need only a reshape.

    def read(self, value: bytes | Pixels) -> Masked:
        """Returns one image, channels last, and its mask (None if all counts). Raises Unreadable or NeedsGraph."""
        if not self._can_resize:
            raise NeedsGraph
        return self.read_closely(value)

    def read_closely(self, value: bytes | Pixels) -> Masked:
        """Does as `read`, also with options for which the last rounding of resizing may differ from the graph's."""
        decoded = self._photo(value) if isinstance(value, bytes) else self._array(value)
        return decoded if self.image.size is None else resize_numpy.resize(*decoded, self.image)

    def _photo(self, stored: bytes) -> Masked:
        if not stored:
            raise Unreadable(problems.EMPTY)
        if len(stored) == self._bare_length:
            raise NeedsGraph
        header = read_header(stored)
        decoded = self._convert_depth_and_channels(self._decoder_for(header)(stored, header, self.image))
        if header.orientation == 1 or not self.image.exif:
            return decoded
        return map_layers(decoded, lambda layer: convert_numpy.upright(layer, header.orientation))

    def _array(self, value: Pixels) -> Masked:
        kind = value.kind
        if (shape := self._ready_shapes.get(kind)) is not None:
            return Masked(value.array.reshape(shape))
        array, valid = declared_pixels.conform(value, self.image)
        pixels, visible = self._convert_depth_and_channels(array)
        is_untouched = pixels is array and pixels.size == value.array.size and pixels.dtype == value.dtype
        has_no_gaps = not value.has_mask and (value.nodata is None or self.image.nodata is not None)
        is_in_order = self.image.pixel_layout.startswith(declared_pixels.axes_of(value, self.image))
        if is_untouched and has_no_gaps and is_in_order:
            self._ready_shapes[kind] = pixels.shape
        return Masked(pixels, both(valid, visible))

    def _convert_depth_and_channels(self, pixels: np.ndarray) -> Masked:
        if pixels.dtype != self._dtype:
            pixels = convert_numpy.to_depth(pixels, self.image)
        if pixels.shape[-1] == self._ready_channels:
            return Masked(pixels)
        if accepted.refuses_colour(self.image) and convert_numpy.has_colour(pixels):
            raise Unreadable(problems.NOT_INDICES)
        return convert_numpy.to_channels(pixels, self.image)
