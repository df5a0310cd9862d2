"""Decodes a batch of stored images whose sizes may differ."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.options import Image
from imagenorm.formats import problems, stored_arrays
from imagenorm.formats.photo_structure import Encoding, Headers, Number
from imagenorm.graph import checks, codecs
from imagenorm.graph.headers import NO_DTYPE, numbers, read_bytes, read_headers
from imagenorm.pixels import accepted, convert_graph, resize_graph

_PARALLEL_FILES = 8  # Few, since an image may be far larger before it is resized.
_PARALLEL_PIXELS = 1 << 26  # Files that declare more than this together wait for each other.
_PARALLEL_READY_FILES = 256  # Files that need no conversion take no more memory than their result.
_COLOURED = -1  # In place of a count of channels: colours where class ids were wanted.
_FILE_DTYPES = ("uint8", "uint16")
_CODECS = {Encoding.JPEG: codecs.jpeg, Encoding.PNG: codecs.png, Encoding.GIF: codecs.gif, Encoding.BMP: codecs.bmp,
           Encoding.WEBP: codecs.webp, Encoding.ARRAY: codecs.array, Encoding.RAW: codecs.raw}  # fmt: skip


class FlatImages(NamedTuple):
    """Decoded images of any sizes, with their pixels concatenated."""

    pixels: Any  # [pixels of all images, channels]
    sizes: Any  # [images, spatial axes]
    mask: Any  # [pixels of all images, mask channels]; empty unless the Image has a mask


@functools.lru_cache(maxsize=64)
def flat_decoder(image: Image) -> Callable[[tf.Tensor], FlatImages]:
    """Returns a `tf.function` that decodes files whose sizes may differ."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def decode_flat(files: tf.Tensor) -> FlatImages:
        if not _raw_needs_no_work(image):
            return _decode_each(files, image)
        # A serialized tensor of another shape can have the same length.
        tensor_start = bytes([0x08, tf.as_dtype(image.pixel_dtype).as_datatype_enum, 0x12])  # Protobuf tags.
        is_bare = tf.not_equal(tf.strings.substr(files, 0, 3), tensor_start)
        all_raw = tf.reduce_all(is_bare & tf.equal(tf.strings.length(files), accepted.bare_length(image)))
        return tf.cond(all_raw, lambda: _decode_raw(files, image), lambda: _decode_each(files, image))

    return decode_flat


def _raw_needs_no_work(image: Image) -> bool:
    if image.shape is None or image.has_mask or image.alpha != "drop" or image.crop_ratio:
        return False
    stored = dict(zip(image.stored_layout, image.shape, strict=True))
    return stored.get("C", 1) == image.pixel_channels and image.size in (None, (stored.get("H"), stored.get("W")))


def _decode_raw(files: tf.Tensor, image: Image) -> FlatImages:
    pixels = codecs.raw_batch(files, image)
    sizes = tf.tile([pixels.shape[1:-1].as_list()], [tf.size(files), 1])
    return FlatImages(tf.reshape(pixels, [-1, image.pixel_channels]), sizes, _no_mask())


def _split_off_masks(stored: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Splits stored bytes into the files and their serialized masks, which are empty where there is none."""
    sizes, sign = tf.cast(tf.strings.length(stored), tf.int64), len(stored_arrays.MASKED)
    has_mask = tf.equal(tf.strings.substr(stored, 0, sign), stored_arrays.MASKED)
    declared = tf.squeeze(numbers(read_bytes(stored, tf.zeros_like(sizes), sign + 8), [Number(sign, 6)]), 1)
    start = tf.where(has_mask, tf.minimum(sizes, sign + 8), 0)
    stop = tf.where(has_mask, tf.minimum(sizes, start + declared), sizes)
    return tf.strings.substr(stored, start, stop - start), tf.strings.substr(stored, stop, sizes)


def _header_matrix(files: tf.Tensor, image: Image) -> tf.Tensor:
    """Returns a matrix with a row for each file, and a column for each field of `Headers`."""
    headers = read_headers(files)
    header_rows = tf.stack(headers, axis=1)
    if image.shape is None:
        return header_rows
    is_tensor = tf.equal(headers.format, int(Encoding.ARRAY)) & (headers.dtype > NO_DTYPE)
    is_raw = tf.equal(tf.strings.length(files), accepted.bare_length(image)) & ~is_tensor
    raw_header = Headers(int(Encoding.RAW), dtype=tf.as_dtype(image.pixel_dtype).as_datatype_enum)
    return tf.where(tf.expand_dims(is_raw, 1), tf.constant(raw_header, tf.int64), header_rows)


def _decode_each(stored: tf.Tensor, image: Image) -> FlatImages:
    """Checks the headers and decodes file by file. JPEG or PNG batches that need no conversion take a shortcut."""
    files, masks = _split_off_masks(stored) if image.masked else (stored, None)
    header_rows = _header_matrix(files, image)
    headers = Headers(*tf.unstack(header_rows, axis=1))
    with tf.control_dependencies([checks.check_headers(files, headers, image)]):
        count = tf.size(files)
    in_full = functools.partial(_decode_in_full, files, masks, header_rows, count, image)
    needs_more_than_codec = image.has_mask or image.shape or image.indices or image.prescale or image.crop_ratio
    is_photo = image.is_flat and image.pixel_channels in (1, 3) and image.pixel_dtype in _FILE_DTYPES
    if needs_more_than_codec or not is_photo:
        return in_full()

    def as_stored(read: Callable[[tf.Tensor], tf.Tensor]) -> FlatImages:
        def decode_one(index: tf.Tensor) -> list[tf.Tensor]:
            pixels = convert_graph.to_depth(read(tf.gather(files, index)), image)
            return [tf.reshape(pixels, [-1, image.pixel_channels])]

        (pixels,) = _concatenate(decode_one, count, [(image.pixel_dtype, image.pixel_channels)], _PARALLEL_READY_FILES)
        return FlatImages(pixels, tf.cast(tf.stack([headers.height, headers.width], axis=1), tf.int32), _no_mask())

    # A batch that needs nothing but its codec skips the branches of the full loop, which cost more than a
    # small image does.
    dtype = tf.as_dtype(image.pixel_dtype)
    ready_header = Headers(-1, *(image.size or (-1, -1)), image.pixel_channels, 0, dtype.as_datatype_enum)
    ready_header = ready_header._replace(bits=-1, palette=-1, start=-1)  # -1: any
    is_ready = tf.reduce_all(tf.equal(header_rows, ready_header) | (np.array(ready_header) < 0), axis=1)
    kinds = tf.where(is_ready, headers.format, int(Encoding.UNKNOWN))
    route = tf.where(tf.equal(tf.reduce_min(kinds), tf.reduce_max(kinds)), tf.reduce_min(kinds), int(Encoding.UNKNOWN))
    readers = [lambda file: codecs.jpeg(file, headers, image), lambda file: tf.io.decode_png(file, 0, dtype)]
    return codecs.switch(route, dict(enumerate([*(functools.partial(as_stored, read) for read in readers), in_full])))


def _decode_in_full(
    files: tf.Tensor, masks: tf.Tensor | None, header_rows: tf.Tensor, count: tf.Tensor, image: Image
) -> FlatImages:
    """Decodes each file through every step that it may need: its codec, channels, mask, orientation and resizing."""

    takes_files = image.is_flat and image.pixel_dtype in _FILE_DTYPES
    kinds = [
        kind for kind in _CODECS if (takes_files or kind >= Encoding.ARRAY) and (kind != Encoding.RAW or image.shape)
    ]

    def decode_one(index: tf.Tensor) -> list[tf.Tensor]:
        """Returns rows of pixels, the size and stored channel count, and rows of any mask."""
        header = Headers(*tf.unstack(tf.gather(header_rows, index)))
        stored_mask = None if masks is None else tf.gather(masks, index)
        (pixels, mask), depth = _decode_one(tf.gather(files, index), stored_mask, header, image, kinds)
        shape = tf.expand_dims(tf.concat([tf.shape(pixels)[:-1], depth], 0), 0)
        mask_rows = [] if mask is None else [tf.reshape(mask, [-1, image.mask_channels])]
        return [tf.reshape(pixels, [-1, image.pixel_channels]), shape, *mask_rows]

    axes = len(image.pixel_layout)
    columns = [(image.pixel_dtype, image.pixel_channels), (tf.int32, axes)]
    columns += [(tf.bool, image.mask_channels)] if image.has_mask else []
    headers = Headers(*tf.unstack(header_rows, axis=1))
    areas = headers.height * headers.width * headers.frames
    pixels, shapes, *mask = _concatenate(decode_one, count, columns, _PARALLEL_FILES, areas=areas)
    sizes, depths = tf.split(shapes, [axes - 1, 1], axis=1)
    stored_channels = tf.squeeze(depths, 1)
    is_array = headers.format >= int(Encoding.ARRAY)  # `Encoding` lists the image file formats first.
    failed = {problems.NOT_INDICES: tf.equal(stored_channels, _COLOURED)} if accepted.refuses_colour(image) else {}
    failed[problems.wrong_channels("<depth>", image)] = is_array & ~checks.among(
        stored_channels, accepted.channel_counts(image)
    )
    with tf.control_dependencies([checks.refuse(failed, depth=depths)]):
        return FlatImages(tf.identity(pixels), sizes, mask[0] if mask else _no_mask())


def _no_mask() -> tf.Tensor:
    return tf.constant(np.zeros((0, 1), bool))


def _concatenate(
    make: Callable[[tf.Tensor], list[tf.Tensor]],
    count: tf.Tensor,
    columns: list[tuple[Any, int]],
    at_once: int,
    areas: tf.Tensor | None = None,
) -> list[tf.Tensor]:
    """Joins the matrices that `make(index)` gives, whose dtypes and widths `columns` lists.

    `make` must hold no assertion: a stateful op would make the iterations wait for each other. With `areas`,
    the pixels that each index decodes, they run in turns of about `_PARALLEL_PIXELS`.
    """

    def step(index: tf.Tensor, *arrays: tf.TensorArray) -> Any:
        return index + 1, *(array.write(index, part) for array, part in zip(arrays, make(index), strict=True))

    def run_until(stop: tf.Tensor, *state: Any) -> Any:
        return tf.while_loop(lambda index, *_: index < stop, step, state, parallel_iterations=at_once)

    empty = [tf.TensorArray(dtype, count, infer_shape=False, element_shape=[None, width]) for dtype, width in columns]
    if areas is None:
        _, *arrays = run_until(count, 0, *empty)
    else:
        # Capped, so that the sums rise even if a header's area has overflowed.
        before = tf.cumsum(tf.clip_by_value(areas, 0, _PARALLEL_PIXELS), exclusive=True)
        stops = tf.searchsorted(before, before + _PARALLEL_PIXELS)
        _, *arrays = tf.while_loop(
            lambda index, *_: index < count,
            lambda index, *arrays: run_until(tf.gather(stops, index), index, *arrays),
            (0, *empty),
            parallel_iterations=1,
        )
    return [array.concat() for array in arrays]


def decode_photo(file: tf.Tensor, header: Headers, image: Image, kinds: Sequence[Encoding]) -> Masked:
    """Decodes one file to `image.size`. The caller has checked its header, and knows it to be of one of these kinds."""
    assert image.size is not None
    (pixels, mask), depth = _decode_one(file, None, header, image, kinds)
    refusals = (
        [checks.refuse({problems.NOT_INDICES: tf.equal(depth, _COLOURED)})] if accepted.refuses_colour(image) else []
    )
    with tf.control_dependencies(refusals):
        pixels = tf.ensure_shape(pixels, [*image.size, image.pixel_channels])
    return Masked(pixels, None if mask is None else tf.ensure_shape(mask, [*image.size, image.mask_channels]))


def _decode_one(
    file: tf.Tensor, stored_mask: tf.Tensor | None, header: Headers, image: Image, kinds: Sequence[Encoding]
) -> tuple[Masked, tf.Tensor]:
    """Decodes one file of one of these kinds. Also returns its stored channel count, as a vector of one."""
    branches = {
        kind: lambda kind=kind: convert_graph.to_depth(_CODECS[kind](file, header, image), image) for kind in kinds
    }
    pixels = codecs.switch(header.format, branches)
    pixels = tf.ensure_shape(pixels, [None] * len(image.pixel_layout))
    _, stored_depth = tf.split(tf.shape(pixels), [len(image.pixel_layout) - 1, 1])

    def as_masked(pixels: tf.Tensor, mask: tf.Tensor | None = None) -> Masked:
        return Masked(pixels, tf.ones_like(pixels[..., :1], tf.bool) if image.has_mask and mask is None else mask)

    ready = tf.reduce_all(tf.equal(stored_depth, -1 if accepted.applies_kept_alpha(image) else image.pixel_channels))
    decoded = tf.cond(ready, lambda: as_masked(pixels), lambda: as_masked(*convert_graph.to_channels(pixels, image)))
    if stored_mask is not None:
        decoded = Masked(decoded.pixels, _apply_stored_mask(decoded.mask, stored_mask, image))
    if accepted.refuses_colour(image):
        stored_depth = tf.where(convert_graph.has_colour(pixels), _COLOURED, stored_depth)
    if image.exif and min(kinds) < Encoding.ARRAY:
        as_stored, turn = decoded, functools.partial(convert_graph.upright, orientation=header.orientation)
        decoded = tf.cond(header.orientation > 1, lambda: map_layers(as_stored, turn), lambda: as_stored)
    return decoded if image.size is None else resize_graph.resize(decoded.pixels, decoded.mask, image), stored_depth


def _apply_stored_mask(visible: tf.Tensor, stored_mask: tf.Tensor, image: Image) -> tf.Tensor:
    parsed_mask = tf.cond(tf.equal(stored_mask, b""), lambda: visible, lambda: tf.io.parse_tensor(stored_mask, tf.bool))
    shape = tf.concat([tf.shape(visible)[:-1], [image.mask_channels]], 0)
    return tf.ensure_shape(tf.broadcast_to(parsed_mask, shape) & visible, [None] * len(image.pixel_layout))
