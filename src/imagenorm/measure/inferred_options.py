"""Infers size, channels and depth from the images' headers, where the user did not give them."""

import collections
import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from imagenorm.config import MASK
from imagenorm.core.options import Image
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError
from imagenorm.formats import declared_pixels, encoded
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.photo_structure import Encoding
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.pixels.samples import share_units

MIXED_SIZE = (224, 224)
_MAX_SIZES = 200
OTHER_SIZES = "other"
_FLAT = "HW"
_PHOTO_FORMATS = {"JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "HEIC"}
_NOTE = "said "  # In stored profiles, the prefix of the traits that hold a reader's notes.


@dataclasses.dataclass
class HeaderSummary:
    """The sizes, formats and other properties in the headers of one feature's images. Keys are text, as in JSON."""

    examples: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # trait -> value -> a source
    sizes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    formats: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def note(self, source: str, **traits: Any) -> None:
        for trait, value in traits.items():
            seen = self.examples.setdefault(trait, {})
            if len(seen) < 8:
                seen.setdefault(str(value), source)

    def merge(self, other: "HeaderSummary") -> "HeaderSummary":
        sizes = self.sizes + other.sizes
        for size, count in sizes.most_common()[_MAX_SIZES:]:
            if size != OTHER_SIZES:
                sizes[OTHER_SIZES] += count
                del sizes[size]
        merged = HeaderSummary({}, sizes, self.formats + other.formats)
        for side in (self, other):
            for trait, seen in side.examples.items():
                for value, source in seen.items():
                    merged.note(source, **{trait: value})
        return merged

    def colours(self, statistics: Statistics) -> tuple[str, ...]:
        """Returns the names of the channels if the files are RGB photographs, or else an empty tuple."""
        is_rgb = statistics.shape == (3,) and self.formats and set(self.formats) <= _PHOTO_FORMATS
        return ("red", "green", "blue") if is_rgb else ()

    @property
    def remarks(self) -> list[str]:
        """The readers' notes on how they interpreted the files, such as a volume's orientation."""
        notes = {key.removeprefix(_NOTE): seen for key, seen in self.examples.items() if key.startswith(_NOTE)}
        return [f"{key}: {' or '.join(sorted(seen))}" for key, seen in notes.items()]

    def to_json(self) -> dict[str, Any]:
        return {"examples": self.examples, "sizes": dict(self.sizes), "formats": dict(self.formats)}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "HeaderSummary":
        return cls(entry["examples"], collections.Counter(entry["sizes"]), collections.Counter(entry["formats"]))

    def conclude(self, name: str, image: Image, *, one_size: bool) -> Image:
        """Returns `image` with its unset options inferred. With `one_size`, mixed sizes get a common one."""

        def single_value(trait: str, remedy: str) -> str | None:
            seen = self.examples.get(trait, {})
            if len(seen) > 1:
                shown = " and ".join(f"{value} in {source}" for value, source in list(seen.items())[:3])
                raise ImagenormError(f"{name}: the images differ in {trait}: {shown}. {remedy}")
            return next(iter(seen), None)

        inferred: dict[str, Any] = {}
        dtypes, is_physical = set(self.examples.get("dtype", ())), set(self.examples.get("units", ())) == {"True"}
        if image.depth is None and image.dtype is None:
            if is_physical and (share_units(dtypes) or image.indices or name == MASK):  # Ids suit any dtype too.
                inferred["dtype"] = np.result_type(*dtypes).name
            else:
                inferred["dtype"] = single_value("dtype", _dtype_remedy(dtypes, is_physical))
        if image.channels is None and not image.indices:
            seen = self.examples.get("channels", {})
            inferred["channels"] = (
                3 if set(seen) == {"1", "3"} else single_value("channels", "Pass --channels, or convert the odd files.")
            )
        inferred |= self._missing_pixels(image)
        if image.layout is None and image.shape is None:
            axes = single_value("layout", "Measure them apart, or pass --layout (in a config, `layout`).")
            if axes not in (None, _FLAT):
                image = image.replace(layout=f"{axes}C")
        shapes = self.examples.get("shape", {})
        if one_size and not image.is_flat:
            single_value("shape", "Set `patch`, as in `patch: 64x64x64`, to train on pieces of one size.")
        if image.shape is None and len(shapes) == 1 and "None" not in shapes:
            shape = tuple(next(iter(shapes)).split("x"))
            inferred["shape"] = shape if image.layout is None or len(shape) == len(image.layout) else None
        if image.size is None and one_size and image.is_flat and not image.spacing and (self.sizes or not image.shape):
            inferred["size"] = next(iter(self.sizes)) if len(self.sizes) == 1 else MIXED_SIZE
        return image.replace(**{option: value for option, value in inferred.items() if value is not None})

    def _missing_pixels(self, image: Image) -> dict[str, Any]:
        """Returns the options that mark missing pixels.

        A fill value that all files share becomes `nodata`, which serving knows too. Otherwise each file brings a mask.
        """
        tags = set(self.examples.get("nodata", ())) if image.nodata is None else set()
        options: dict[str, Any] = {"nodata": next(iter(tags))} if len(tags) == 1 and "None" not in tags else {}
        tags_differ = len(tags) > 1 and bool(tags - {"None", "nan"})
        return options | ({"masked": True} if tags_differ or "masked" in self.examples else {})


def _dtype_remedy(dtypes: set[str], is_physical: bool) -> str:
    if dtypes != {"uint8", "uint16"}:
        return "If their values are on one scale, pass --dtype (in a config, `dtype`) to cast all to one."
    remedy = "Pass --depth 8 or --depth 16 (in a config, `depth`) to bring all to one."
    return f"{remedy} If their values are in the same units already, pass --dtype uint16." if is_physical else remedy


def read_traits(sources: list[str], values: list[bytes | Pixels], image: Image) -> tuple[HeaderSummary, np.ndarray]:
    """Returns the images' traits and each one's pixel count. A file's start, as `read_head` gives it, is enough."""
    kinds: dict[object, list[int]] = collections.defaultdict(list)
    for index, value in enumerate(values):
        if isinstance(value, bytes):
            header = read_header(value)
            kinds[header, encoded.colour_count(value, header)].append(index)
        else:
            kinds[value.kind].append(index)
    traits, areas = HeaderSummary(), np.zeros(len(values))
    for members in kinds.values():
        value = values[members[0]]
        kind = _kind_of_file(value, image) if isinstance(value, bytes) else _kind_of_array(value, image)
        if kind is not None:
            areas[members] = math.prod(kind.size)
            traits.sizes[_text(kind.size)] += len(members)
            traits.formats[kind.format] += len(members)
            traits.note(sources[members[0]], **kind.traits)
    return traits, areas


class _Kind(NamedTuple):
    format: str
    size: tuple[int, ...]
    traits: dict[str, object]


def _kind_of_file(stored: bytes, image: Image) -> _Kind | None:
    """Returns an encoded file's format, size and traits, or None if the decoder will refuse it."""
    header = read_header(stored)
    if header.format >= Encoding.ARRAY or not header.dtype or not 0 < header.height * header.width <= image.max_pixels:
        return None
    if header.format == Encoding.JPEG and header.foreign:
        return None
    channels = encoded.colour_count(stored, header)
    traits = {"dtype": encoded.dtype_name(header), "channels": channels, "shape": None, "layout": _FLAT, "units": False}
    traits |= {"palette": True} if header.palette and channels == 3 else {}
    return _Kind(Encoding(header.format).name, encoded.upright_size(header, image), traits)


def _kind_of_array(pixels: Pixels, image: Image) -> _Kind | None:
    """Returns an array's format, size and traits, or None if its axes do not fit the `image` options."""
    try:
        axes = declared_pixels.axes_of(pixels, image)
    except Unreadable:
        return None
    sides = dict(zip(axes, pixels.shape, strict=True))
    channels, spatial = sides.get("C", 1), axes.replace("C", "")
    is_flat = set(spatial) == set(_FLAT)
    loses_alpha = declared_pixels.drops_alpha(pixels, channels, image)
    # The shape describes the array as a record stores it, with its axes in the Image's order.
    if pixels.layout is None:
        stored_axes = axes
    elif image.layout is not None:
        stored_axes = image.layout + ("C" if "C" in axes and "C" not in image.layout else "")
    else:
        stored_axes = ("HWC" if "C" in axes else _FLAT) if is_flat else spatial + "C"
    shape = _text(sides.get(axis, 1) for axis in stored_axes)
    traits = {
        "dtype": pixels.dtype.name,
        "channels": channels - loses_alpha,
        "shape": None if loses_alpha or "palette" in pixels.notes else shape,
        "layout": _FLAT if is_flat else spatial,
        "nodata": pixels.nodata,
        "units": pixels.physical,
        **({"palette": True} if "palette" in pixels.notes else {}),
        **({"masked": True} if pixels.has_mask else {}),
        **{_NOTE + key: text for key, text in pixels.notes.items()},
    }
    order = _FLAT if is_flat else spatial if image.layout is None else image.pixel_layout[:-1]
    return _Kind(pixels.format, tuple(sides[axis] for axis in order), traits)


def _text(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))
