"""Reads format, size, depth and orientation from a whole batch of files at once, without decoding them.

The formats are described by tables, not by ops of their own: tracing, saving and loading a graph cost about
a millisecond for each op, and tf.Transform does each of them several times.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from imagenorm.formats import photo_structure as structure
from imagenorm.formats.photo_structure import MAX_EXIF_ENTRIES, Encoding, Foreign, Headers, JpegSegment, Number
from imagenorm.graph import plain_jpeg

NO_DTYPE = 0  # In `Headers.dtype`: the file has too many frames, or is a tensor that lacks its bytes.
_TIFF_MAGIC, _EXIF_LONG = 42, 4


class _Segments(NamedTuple):
    """Holds for each file its first EXIF, frame, XMP and pixel segments, then counts of three kinds."""

    exif: Any
    frame: Any
    xmp: Any
    xmp_length: Any
    pixels: Any
    transparencies: Any
    frames: Any
    lossless: Any


def read_bytes(files: tf.Tensor, offsets: tf.Tensor, length: int) -> tf.Tensor:
    """Returns `length` bytes of each file from its offset, as integers, with zeros past the file's end."""
    starts = tf.minimum(offsets, tf.cast(tf.strings.length(files), tf.int64))
    piece = tf.strings.substr(files, starts, tf.fill(tf.shape(starts), np.int64(length)))
    return tf.cast(tf.io.decode_raw(piece, tf.uint8, fixed_length=length), tf.int64)


def numbers(data: tf.Tensor, wanted: list[Number]) -> tf.Tensor:
    """Reads the wanted numbers from each row of bytes, as [rows, wanted], without `divisor`, `modulus` and `plus`."""
    weights = np.stack([number.weights(data.shape[-1]) for number in wanted], axis=1)
    return tf.cast(tf.matmul(tf.cast(data, tf.float64), weights.astype(np.float64)), tf.int64)


def _pick_numbers(data: tf.Tensor, choices: list[list[Number]], which: tf.Tensor) -> tf.Tensor:
    """Reads from each row of bytes the list of numbers that `which` selects for it among `choices`."""
    candidates = numbers(data, [number for choice in choices for number in choice])
    return tf.gather(tf.reshape(candidates, [-1, len(choices), len(choices[0])]), which, batch_dims=1)


def _read_fixed_fields(head: tf.Tensor) -> Headers:
    """Identifies each file's format from its first bytes, and reads the header fields that lie at fixed offsets."""
    kinds = structure.kinds()
    signs = np.full((len(kinds), structure.HEAD_BYTES), -1)
    for row, (sign, _) in zip(signs, kinds, strict=True):
        for at, text in sign.items():
            row[at : at + len(text)] = list(text)
    # The squared distance from each kind's bytes, as two products, is 0 at a match.
    data, is_checked = tf.cast(head, tf.float64), (signs >= 0).astype(np.float64)
    wanted = is_checked * signs
    distance = tf.matmul(tf.square(data), is_checked.T) - tf.matmul(data, 2 * wanted.T) + (wanted**2).sum(axis=1)
    kind = tf.argmin(distance * len(kinds) + np.arange(len(kinds), dtype=np.float64), axis=1)

    fields_by_kind = [
        [field if isinstance(field, Number) else Number(plus=int(field)) for field in row] for _, row in kinds
    ]
    codings = np.array([[(n.divisor, n.modulus, n.plus) for n in row] for row in fields_by_kind])
    divisor, modulus, plus = tf.unstack(tf.gather(codings, kind), axis=-1)
    return Headers(*tf.unstack(_pick_numbers(head, fields_by_kind, kind) // divisor % modulus + plus, axis=1))


def _walk_segments(files: tf.Tensor, formats: tf.Tensor, sizes: tf.Tensor) -> _Segments:
    """Walks through the segments of all files in lockstep, and returns what it finds in each."""
    listed = sorted((kind << 32 | int.from_bytes(tag, "big"), rule) for (kind, tag), rule in structure.SEGMENTS.items())
    keys = np.array([key for key, _ in listed] + [2**62])
    rules = np.array(
        [rule for _, rule in listed] + [structure.OTHER_SEGMENT.get(kind, JpegSegment(1, stop=1)) for kind in Encoding]
    )
    walks = [structure.WALKS.get(kind, (0, [Number()] * 3)) for kind in Encoding]
    base, other_rule, is_jpeg = formats * 2**32, formats + len(listed), tf.equal(formats, int(Encoding.JPEG))
    evenness = tf.cast(tf.equal(formats, int(Encoding.WEBP)), tf.int64) + 1
    xmp_prefix = tf.gather(
        np.array([int.from_bytes(structure.XMP_PREFIXES.get(kind, b""), "big") for kind in Encoding]), formats
    )
    # A PNG's pixels may lie in thousands of chunks: hop over them only if something may be found there.
    pngs = tf.where(tf.equal(formats, int(Encoding.PNG)), files, b"")
    search_on = tf.cast(tf.strings.regex_full_match(pngs, rf"\C*({structure.LATE_ORIENTATION})\C*"), tf.int64)

    def hop(position: tf.Tensor, first: tf.Tensor, counted: tf.Tensor) -> Any:
        """Reads one segment of each file. Returns the next position, and the updated fields of `_Segments`."""
        fields = _pick_numbers(read_bytes(files, position, 14), [fields for _, fields in walks], formats)
        tag, length, content = tf.unstack(fields, axis=1)
        key = base + tag
        index = tf.raw_ops.LowerBound(sorted_inputs=keys[None], values=tf.expand_dims(key, 0), out_type=tf.int64)
        index = tf.squeeze(index, 0)
        rule = JpegSegment(
            *tf.unstack(tf.gather(rules, tf.where(tf.equal(tf.gather(keys, index), key), index, other_rule)), axis=1)
        )
        prefixed = tf.equal(content, structure.EXIF_PREFIX)
        # In a JPEG, only the prefix tells EXIF from XMP.
        start = tf.where(prefixed, position + 6, tf.where(is_jpeg, -rule.exif, position)) + rule.exif
        xmp = rule.xmp * tf.cast(tf.equal(content, xmp_prefix) | tf.equal(xmp_prefix, 0), tf.int64)
        wanted = tf.stack([tf.sign(rule.exif), rule.frame, xmp, xmp, rule.pixels])
        in_segment = wanted * tf.stack([start, content, position, length + rule.fixed, position])
        following = position + rule.fixed + rule.sized * (length + length % evenness)
        return (
            tf.minimum(following + tf.nn.relu(rule.stop - search_on) * sizes, sizes),
            tf.where(tf.equal(first, 0), in_segment, first),
            counted + tf.stack([rule.transparency, rule.animation, rule.lossless]),
        )

    nothing = [tf.zeros([rows, tf.size(sizes)], tf.int64) for rows in (5, 3)]
    _, first, counted = tf.while_loop(
        lambda position, *_: tf.reduce_any(position < sizes),
        hop,
        (tf.gather(np.array([start for start, _ in walks]), formats), *nothing),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([5, None]), tf.TensorShape([3, None])),
        maximum_iterations=structure.MAX_SEGMENTS,
    )
    return _Segments(*tf.unstack(first), *tf.unstack(counted))


def _orientation(files: tf.Tensor, exif: tf.Tensor, xmp: tf.Tensor, xmp_length: tf.Tensor) -> tf.Tensor:
    """Returns each file's orientation, 1 to 8, from the EXIF at `exif` or else, as in Pillow, from the XMP at `xmp`."""
    pattern = rf"^\C*?{structure.XMP_ORIENTATION}\C*$"
    digit = tf.strings.regex_replace(tf.strings.substr(files, xmp, xmp_length), pattern, r"\1")
    xmp_orientation = tf.argmax(tf.cast(tf.equal(tf.expand_dims(digit, 1), list("12345678")), tf.int32), axis=1) + 1
    exif_orientation = _exif_orientation(files, exif)
    return tf.where(exif_orientation > 0, exif_orientation, xmp_orientation)


def _exif_orientation(files: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Returns the orientation in each file's EXIF block, or 0 if there is none."""
    head = read_bytes(files, start, 8)
    is_big = tf.cast(tf.equal(tf.gather(head, 0, axis=1), ord("M")), tf.int64)

    def read(data: tf.Tensor, places: list[tuple[int, int]], rows: int = 1) -> tf.Tensor:
        choices = [[Number(*place, order) for place in places] for order in ("little", "big")]
        return _pick_numbers(data, choices, tf.gather(is_big, tf.range(tf.size(is_big) * rows) // rows))

    magic, offset = tf.unstack(read(head, [(2, 2), (4, 4)]), axis=1)
    count, entries = tf.split(read_bytes(files, start + offset, 2 + 12 * MAX_EXIF_ENTRIES), [2, -1], axis=1)
    # Each entry's tag and type, and its value as a short and as a long.
    fields = read(tf.reshape(entries, [-1, 12]), [(0, 2), (2, 2), (8, 2), (8, 4)], MAX_EXIF_ENTRIES)
    tag, kind, short, long = tf.unstack(tf.reshape(fields, [-1, MAX_EXIF_ENTRIES, 4]), axis=-1)
    wanted = tf.equal(tag, structure.ORIENTATION_TAG) & (read(count, [(0, 2)]) > np.arange(MAX_EXIF_ENTRIES))
    value = tf.reduce_max(tf.where(wanted, tf.maximum(tf.where(tf.equal(kind, _EXIF_LONG), long, short), 1), 0), axis=1)
    return tf.where((start > 0) & tf.equal(magic, _TIFF_MAGIC), tf.where(value <= 8, value, 1), 0)


def colour_table_bytes(flags: tf.Tensor) -> tf.Tensor:
    """Returns the size in bytes of the colour table of a GIF, or of one of its frames, from its flags."""
    return tf.gather(np.array(structure.COLOUR_TABLE_BYTES), flags)


def _first_gif_frame(files: tf.Tensor, head: tf.Tensor, is_gif: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns where each GIF's first frame starts, and whether its place or size differs from the canvas's."""

    def hop(position: tf.Tensor, inside: tf.Tensor, going: tf.Tensor) -> Any:
        # Inside an extension each byte met is a block's length, and 0 ends it.
        byte = tf.squeeze(read_bytes(files, position, 1), 1)
        going = going & (inside | tf.equal(byte, ord("!")))
        return tf.where(going, position + 1 + tf.where(inside, byte, 1), position), byte > 0, going

    start, _, _ = tf.while_loop(
        lambda position, inside, going: tf.reduce_any(going),
        hop,
        (13 + colour_table_bytes(tf.gather(head, 10, axis=1)), tf.zeros_like(is_gif), is_gif),
        shape_invariants=(tf.TensorShape([None]),) * 3,
        maximum_iterations=structure.MAX_SEGMENTS,
    )
    sign, place = tf.split(read_bytes(files, start, 9), [1, 8], axis=1)
    differs = tf.reduce_any(tf.not_equal(place, tf.pad(head[:, 6:10], [[0, 0], [4, 0]])), axis=1)
    return start, is_gif & differs & tf.equal(tf.squeeze(sign, 1), ord(","))


def _holds_all_its_bytes(files: tf.Tensor, head: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """Tells whether a serialized tensor spells out its content. Other forms can declare any size in a few bytes."""
    # After the dtype and the shape, the protobuf must hold only tensor_content: the tag 0x22, a varint, and the bytes.
    at = tf.gather(head, 3, axis=1) + 4
    tag, digits = tf.split(read_bytes(files, at, 6), [1, 5], axis=1)
    is_length_digit = tf.math.cumprod(digits // 128, axis=1, exclusive=True)
    field_bytes = tf.reduce_sum(is_length_digit * (digits % 128 * 128 ** np.arange(5) + 1), axis=1)
    return tf.equal(tf.squeeze(tag, 1), 0x22) & (field_bytes > 1) & tf.equal(at + field_bytes + 1, sizes) & (at < 132)


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def read_headers(files: tf.Tensor) -> Headers:
    """Returns the header fields of a batch of files, each as a tensor with an int64 for each file."""
    is_plain, plain = plain_jpeg.read_header(tf.strings.reduce_join(tf.strings.substr(files[:1], 0, plain_jpeg.WINDOW)))
    return tf.cond(is_plain & tf.equal(tf.size(files), 1), lambda: plain, lambda: _read_any_headers(files))


def _read_any_headers(files: tf.Tensor) -> Headers:
    """Reads the header fields of files of any format, and walks through their segments for that."""
    sizes = tf.cast(tf.strings.length(files), tf.int64)
    head = read_bytes(files, tf.zeros_like(sizes), structure.HEAD_BYTES)
    fixed = _read_fixed_fields(head)
    segments = _walk_segments(files, fixed.format, sizes)
    is_gif = tf.equal(fixed.format, int(Encoding.GIF))
    gif_start, is_partial = _first_gif_frame(files, head, is_gif)
    # A JPEG's frame header packs bits, height, width and components. It is 0 for other formats.
    packed = tf.expand_dims(segments.frame, 1) // 256 ** np.array([5, 3, 1, 0]) % 256 ** np.array([1, 2, 2, 1])
    bits, height, width, components = tf.unstack(packed, axis=1)
    undecodable = tf.equal(fixed.format, int(Encoding.ARRAY)) & ~_holds_all_its_bytes(files, head, sizes)
    undecodable |= segments.frames > structure.MAX_FRAMES
    foreign = fixed.foreign
    for kind, holds in (
        (Foreign.DEEP_JPEG, bits > 8), (Foreign.LOSSLESS_JPEG, segments.lossless > 0), (Foreign.PARTIAL_GIF, is_partial)
    ):  # fmt: skip
        foreign = tf.where(holds, np.int64(kind), foreign)
    return Headers(
        format=fixed.format,
        height=height + tf.minimum(fixed.height, 2**32 - fixed.height),  # A BMP's is negative if its rows run down.
        width=width + fixed.width,
        colours=tf.where(components > 0, components, fixed.colours),
        alpha=tf.sign(fixed.alpha + segments.transparencies),
        dtype=tf.where(undecodable, np.int64(NO_DTYPE), fixed.dtype),
        frames=tf.maximum(segments.frames, 1),
        orientation=tf.cond(
            tf.reduce_any((segments.exif > 0) | (segments.xmp > 0)),
            lambda: _orientation(files, segments.exif, segments.xmp, segments.xmp_length),
            lambda: fixed.orientation,
        ),
        bits=fixed.bits,
        palette=fixed.palette,
        start=tf.where(is_gif, gif_start, segments.pixels),
        foreign=foreign,
    )
