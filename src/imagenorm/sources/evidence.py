"""Looks at the header and the pixels of one image, for what they show of its kind."""

import io
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image

from imagenorm.core.options import Image
from imagenorm.formats import encoded
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.pixels import Pixels, blaming_the_file

_MOST_VALUES = 64 << 20  # A larger image is judged by its header.
_COUNTED_PIXELS = 1 << 20  # Of one image, at an even stride.
_MOST_IDS = 64  # In one mask.
_THUMBNAIL_SIDE = 8
_PILLOW_FORMATS = ["PNG", "JPEG", "GIF", "BMP", "WEBP"]


class Sample(NamedTuple):
    """What one image shows. The fields from `levels` on are empty for an image that is too large to decode here."""

    size: tuple[int, ...]
    bands: int
    dtype: str
    has_palette: bool = False
    levels: np.ndarray = np.empty(0)  # Its distinct values; with a palette, indices.
    has_colours: bool = False  # Whether its bands differ.
    is_two_tone: bool = False  # Whether it is grey, and nearly all black or white, as a mask in a JPEG file is.
    is_patchy: bool = False  # Whether most pixels equal the one before, as in a mask and in no dark photograph.
    mean: float = math.nan
    thumbnail: np.ndarray | None = None

    @property
    def has_few_levels(self) -> bool:
        """Whether it holds a few whole numbers, and not merely because it is tiny."""
        most = min(_MOST_IDS, max(3, math.prod(self.size) // 8))
        return 0 < len(self.levels) <= most and not self._has_fractions

    @property
    def holds_ids(self) -> bool:
        """Whether it holds a few small whole numbers in one band, or white, which marks a shape or a void."""
        are_small = self.has_palette or ((abs(self.levels) < _MOST_IDS) | (self.levels == 255)).all()
        return self.has_few_levels and not self.has_colours and bool(are_small)

    @property
    def has_shades(self) -> bool:
        """Whether, as a mask, it holds shades and no ids: fractions, many levels, or the soft edge of a white shape."""
        if self.has_palette or self._has_fractions:
            return not self.has_palette
        has_soft_edge = 255 in self.levels and np.count_nonzero((self.levels >= 128) & (self.levels < 255)) >= 8
        return len(self.levels) > _MOST_IDS or bool(has_soft_edge)

    @property
    def _has_fractions(self) -> bool:
        return self.levels.dtype.kind == "c" or bool((self.levels != np.round(self.levels)).any())


def show_one_scene(pairs: Iterable[tuple[Sample, Sample]]) -> bool:
    """Tells whether the two images of each pair look far more alike than images of different pairs do."""
    thumbnails = [(a.thumbnail, b.thumbnail) for a, b in pairs if a.thumbnail is not None and b.thumbnail is not None]
    same = [abs(first @ second) for first, second in thumbnails]
    crossed = [abs(first[0] @ second[1]) for first, second in itertools.permutations(thumbnails, 2)]
    return bool(crossed) and min(same) > 0.7 and 1 - min(same) < (1 - max(crossed)) / 2


def are_on_own_scales(groups: Iterable[Sequence[Sample]]) -> bool:
    """Tells whether all images of one group are much brighter than all of another, as different measurements are."""
    means = [[sample.mean for sample in group] for group in groups]
    return max(map(min, means)) > 1.5 * min(map(max, means))


def sample_of(value: bytes | Pixels, image: Image) -> Sample:
    """Looks at an encoded file or an array, or raises `Unreadable`."""
    if isinstance(value, bytes):
        return _of_file(value)
    layout = value.layout or (image.stored_layout + "C")[: len(value.shape)]
    axis = layout.index("C") if "C" in layout and 2 < len(value.shape) == len(layout) else None
    size = tuple(side for at, side in enumerate(value.shape) if at != axis)
    sample = Sample(size, 1 if axis is None else value.shape[axis], value.dtype.name, "palette" in value.notes)
    if math.prod(value.shape) > _MOST_VALUES:
        return sample
    return _with_pixels(sample, value.array[..., None] if axis is None else np.moveaxis(value.array, axis, -1))


def _of_file(stored: bytes) -> Sample:
    header = read_header(stored)
    with blaming_the_file("PIL"):
        sample = Sample((header.height, header.width), encoded.colour_count(stored, header), str(header.dtype))
        if header.height * header.width > _MOST_VALUES:
            return sample
        with PIL.Image.open(io.BytesIO(stored), formats=_PILLOW_FORMATS) as picture:
            picture.draft(None, (256, 256))
            bands = np.atleast_3d(np.asarray(picture))
    sample = sample._replace(dtype=encoded.dtype_name(header), has_palette=picture.mode == "P")
    return _with_pixels(sample, bands[..., :-1] if picture.mode.endswith("A") else bands)


def _with_pixels(sample: Sample, bands: np.ndarray) -> Sample:
    """Adds what the pixels show to a sample of the header. `bands` has the channels last."""
    pixels = bands.reshape(-1, bands.shape[-1])
    row = pixels[len(pixels) // 2 :][:_COUNTED_PIXELS, 0]
    pixels = pixels[:: len(pixels) // _COUNTED_PIXELS + 1] * 1  # Truth values become numbers.
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if not pixels.size:
        return sample
    has_colours, magnitudes = bool((pixels != pixels[:, :1]).any()), np.abs(pixels.astype(np.result_type(pixels, "f4")))
    is_two_tone = not has_colours and (abs(magnitudes - 127.5) > 96).mean() > 0.9 and magnitudes.max() <= 255
    return sample._replace(
        levels=np.unique(pixels),
        has_colours=has_colours,
        is_two_tone=bool(is_two_tone),
        is_patchy=bool((row[1:] == row[:-1]).sum() > 0.7 * len(row)),
        mean=float(magnitudes.mean()),
        thumbnail=_thumbnail(bands),
    )


def _thumbnail(bands: np.ndarray) -> np.ndarray | None:
    """Returns the mean brightness of each block of a coarse grid, scaled so that dot products are correlations."""
    plane = bands[tuple(side // 2 for side in bands.shape[:-3])]  # The middle slice of a volume.
    if plane.ndim < 3 or min(plane.shape[:2]) < _THUMBNAIL_SIDE:
        return None
    grey = PIL.Image.fromarray(np.nan_to_num(np.abs(plane).mean(axis=-1, dtype=np.float32), posinf=0))
    blocks = np.asarray(grey.resize((_THUMBNAIL_SIDE,) * 2, PIL.Image.Resampling.BOX), np.float64).ravel()
    return (blocks - blocks.mean()) / np.linalg.norm(blocks - blocks.mean()) if np.ptp(blocks) > 0 else None
