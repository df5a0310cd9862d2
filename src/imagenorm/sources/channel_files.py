"""Joins the files that hold one channel each, or a few, into one image."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from imagenorm.core.masked import Masked, both
from imagenorm.core.options import Image
from imagenorm.formats import encoded
from imagenorm.formats.native import NativeReader
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.photo_structure import Encoding
from imagenorm.formats.pixels import LargePixels, Pixels, Unreadable, Window
from imagenorm.formats.protocol import Header, Stack
from imagenorm.pixels.convert_numpy import has_colour, to_depth
from imagenorm.pixels.samples import share_units

_PHOTO_OPTIONS = ("alpha", "exif", "max_pixels", "indices")  # Those that apply before the channels are joined.


def join(stacks: Mapping[str, Stack], image: Image) -> Stack:
    """Returns the stack of images whose channels are those of several files' stacks, which are given by path."""
    names, first = [os.path.basename(path) for path in stacks], next(iter(stacks.values()))
    _check_alike(names, "their number of images", [stack.length for stack in stacks.values()], "make them match")

    def items(start: int, stop: int) -> Iterator[Pixels]:
        for values in zip(*(stack.items(start, stop) for stack in stacks.values()), strict=True):
            parts = [_as_pixels(name, value, image, len(names)) for name, value in zip(names, values, strict=True)]
            yield _joined(names, parts, image)

    def header() -> Header:
        for pixels in items(0, 1):
            return Header(pixels.format, pixels.shape, pixels.dtype.name, pixels.layout or "", pixels.notes)
        raise Unreadable("it holds no images")

    return Stack(first.length, items, header, first.grid)


def _as_pixels(name: str, value: bytes | Pixels, image: Image, file_count: int) -> Pixels:
    """Decodes a photograph as the graph does, at its own size and depth.

    It gives one channel if it is grey, even in a format of three, or if `image` asks for one channel for each file.
    """
    if isinstance(value, Pixels):
        return value
    header = read_header(value)
    options = {option: setting for option, setting in image.given().items() if option in _PHOTO_OPTIONS}
    options["dtype"] = encoded.dtype_name(header)
    if not image.indices:
        options["channels"] = 1 if image.channels == file_count else max(encoded.colour_count(value, header), 1)
    try:
        pixels, mask = _decode(value, Image(**options))
    except Unreadable as problem:
        raise Unreadable(f"its channel {name} cannot be used: {problem}") from None
    if image.channels is None and not has_colour(pixels):
        pixels = pixels[..., :1]
    return Pixels(pixels, Encoding(header.format).name, mask=mask, layout="HWC")


def _decode(stored: bytes, image: Image) -> Masked:
    with contextlib.suppress(encoded.NeedsGraph):
        return NativeReader(image).read(stored)
    from imagenorm.graph import eager_decoding

    (decoded,) = eager_decoding.read([stored], image)
    if isinstance(decoded, Unreadable):
        raise decoded
    return decoded


def _check_alike(names: Sequence[str], trait: str, values: Sequence[object], remedy: str) -> None:
    for name, value in zip(names, values, strict=True):
        if value != values[0]:
            raise Unreadable(
                f"its channels differ in {trait}: {values[0]} in {names[0]} and {value} in {name}; {remedy}"
            )


def _joined(names: Sequence[str], parts: list[Pixels], image: Image) -> Pixels:
    """Returns the parts as one image with channels last. If one of them is large, all stay in their files."""
    sizes = [{axis: side for axis, side in part.sides.items() if axis != "C"} for part in parts]
    _check_alike(names, "size", ["x".join(map(str, size.values())) for size in sizes], "resample them to one size")
    _check_alike(names, "axes", ["".join(size) for size in sizes], "set layout")
    template, size = _template(names, parts, "".join(sizes[0]) + "C", image), sizes[0]
    large = next((part for part in parts if isinstance(part, LargePixels)), None)
    if large is None:
        return _filled(template, parts, image)

    @contextlib.contextmanager
    def reopen() -> Iterator[Callable[[Window], Pixels]]:
        with contextlib.ExitStack() as opened:
            readers = [(part, opened.enter_context(part.windows())) for part in parts]

            def read_window(window: Window) -> Pixels:
                place = dict(zip(size, window[:-1], strict=True))
                return _filled(template, [read(part.window(place)) for part, read in readers], image)

            yield read_window

    count, steps = sum(part.sides.get("C", 1) for part in parts), dict(zip(large.sides, large.tile, strict=True))
    return LargePixels(template, (*size.values(), count), (*(steps[axis] for axis in size), count), reopen)


def _template(names: Sequence[str], parts: list[Pixels], layout: str, image: Image) -> Pixels:
    """Returns empty pixels with the dtype, nodata value and notes of the joined image."""
    dtypes, is_physical = [part.dtype.name for part in parts], all(part.physical for part in parts)
    if image.depth:
        dtypes = [image.pixel_dtype if dtype in ("uint8", "uint16") else dtype for dtype in dtypes]
    if not (image.dtype or (is_physical and share_units(set(dtypes)))):
        remedy = "set depth to bring 8- and 16-bit files to one depth, or dtype to keep their values"
        _check_alike(names, "dtype", dtypes, remedy)
    # The user's nodata value stands in for each file's own. NaN, which differs from itself, is compared as text.
    fills_differ = image.nodata is None and len({repr(part.nodata) for part in parts}) > 1
    is_rescaled = dtypes != [part.dtype.name for part in parts]
    needs_mask = fills_differ or (is_rescaled and image.nodata is None and parts[0].nodata is not None)
    return Pixels(
        np.empty(0, np.result_type(*dtypes)),
        f"{parts[0].format} channels",
        None if needs_mask else parts[0].nodata,
        np.empty(0, bool) if needs_mask or any(part.has_mask for part in parts) else None,
        layout,
        {key: text for part in reversed(parts) for key, text in part.notes.items()},
        is_physical,
        parts[0].grid,
        parts[0].placement,
    )


def _filled(template: Pixels, parts: list[Pixels], image: Image) -> Pixels:
    """Returns the template with the parts' pixels. Where it has a mask, that holds each part's gaps."""
    arrays, masks = [], []
    for part in parts:
        array = _channels_last(part.array, part)
        if template.has_mask:
            has_fill = image.nodata is None and part.nodata is not None
            valid = array != part.nodata if has_fill else np.ones(array.shape, bool)
            masks.append(both(valid, None if part.mask is None else _channels_last(part.mask, part)))
        arrays.append(to_depth(array, image) if image.depth and array.dtype in (np.uint8, np.uint16) else array)
    return template.replace(array=np.concatenate(arrays, -1), mask=np.concatenate(masks, -1) if masks else None)


def _channels_last(layer: np.ndarray, part: Pixels) -> np.ndarray:
    return np.moveaxis(layer, list(part.sides).index("C"), -1) if "C" in part.sides else layer[..., None]
