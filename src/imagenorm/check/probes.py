"""Makes the probe images. Each shows one kind of fault, and is blind to the kinds that are looked for after it.

Their sizes are whole multiples of the model's, so that correct libraries cannot round a crop or a margin differently.
"""

import io
from typing import NamedTuple

import numpy as np
import PIL.Image
import tifffile

from imagenorm.core.options import Image
from imagenorm.formats import png
from imagenorm.formats.photo_structure import ORIENTATION_TAG
from imagenorm.pixels.samples import rounded

COLOURS = ("colours-1", "colours-2", "colours-3")  # Four flat quarters each, which no filter or centred zoom changes.
RAMPS = ("ramp", "ramp-wide", "ramp-tall")  # So smooth that the framing shows, and the filter does not.
DETAILS = ("detail-large", "detail-small")  # Of the model's own shape, so that the filter shows.
TURNED = {"exif-6": 6, "exif-3": 3}  # Quarters, stored with this orientation.
TRANSPARENT = "alpha"

_OPEN_SIDES = {"H": 48, "W": 64}  # For a model that takes any size.
_LARGER = 4  # With an odd factor, a filter that does not antialias would give the nearest pixel.


class Probe(NamedTuple):
    """One image as it is stored, [height, width, channels], and its EXIF orientation."""

    pixels: np.ndarray
    orientation: int = 1

    @property
    def suffix(self) -> str:
        is_photo = self.pixels.dtype in (np.uint8, np.uint16) and self.pixels.shape[-1] <= 4
        return ".jpg" if self.orientation > 1 else ".png" if is_photo else ".tif"

    def file(self) -> bytes:
        if self.suffix == ".png":
            return png.encode(self.pixels)
        stream = io.BytesIO()
        if self.suffix == ".tif":
            bands = "contig" if self.pixels.shape[-1] > 1 else None
            tifffile.imwrite(stream, self.pixels if bands else self.pixels[..., 0], photometric=1, planarconfig=bands)
        else:
            exif = PIL.Image.Exif()
            exif[ORIENTATION_TAG] = self.orientation
            PIL.Image.fromarray(self.pixels).save(stream, "JPEG", quality=100, subsampling=0, exif=exif)
        return stream.getvalue()


def takes_photographs(image: Image) -> bool:
    return image.pixel_dtype == "uint8" and image.pixel_channels in (1, 3)


def make(image: Image, low: float, high: float) -> dict[str, Probe]:
    """Returns the probes for a model by name, with values between `low` and `high`."""
    random, channels = np.random.default_rng(0), image.pixel_channels
    sides = _OPEN_SIDES | dict(zip(image.stored_layout, image.shape or (), strict=False))
    height, width = image.size_before_crop if image.size else (sides["H"], sides["W"])

    def stored(shares: np.ndarray) -> np.ndarray:
        return rounded(low + (high - low) * shares, np.dtype(image.pixel_dtype))

    def quarters(colours: np.ndarray) -> np.ndarray:
        return colours[(2 * np.arange(height) // height)[:, None], 2 * np.arange(width) // width]

    def ramp(rows: int, columns: int) -> Probe:
        down, across = np.meshgrid(
            *(np.linspace(0.15, 0.85, _LARGER * side) for side in (rows, columns)), indexing="ij"
        )
        planes = np.stack([across, (across + down) / 2 if channels == 1 else down, 1 - across], axis=-1)
        return Probe(stored(planes[..., (np.arange(channels) + (channels == 1)) % 3]))

    def detail(rows: int, columns: int, grain: int) -> Probe:
        """Returns noise of two grains, too faint for a cubic filter to overshoot the range."""
        coarse = random.random((rows // grain + 1, columns // grain + 1, channels)).repeat(grain, 0).repeat(grain, 1)
        return Probe(stored(0.2 + 0.3 * (coarse[:rows, :columns] + random.random((rows, columns, channels)))))

    # Each channel takes the same twelve values in another order, so that no two can be mistaken for each other.
    shares = np.linspace(0.08, 0.92, 4 * len(COLOURS))
    is_photo = takes_photographs(image)
    palettes = np.stack([random.permutation(shares) for _ in range(3 if is_photo else channels)], axis=-1)
    colours = [stored(quarters(palette)) for palette in palettes.reshape(len(COLOURS), 2, 2, -1)]
    probes = dict(zip(COLOURS, map(Probe, colours), strict=True))
    if image.size:
        is_pad = image.resize == "pad"
        wide = (height - height // 4 * 2, width) if is_pad else (height, width + width // 2 * 2)
        tall = (height, width - width // 4 * 2) if is_pad else (height + height // 2 * 2, width)
        probes |= dict(zip(RAMPS, (ramp(height, width), ramp(*wide), ramp(*tall)), strict=True))
        probes[DETAILS[0]] = detail(_LARGER * height, _LARGER * width, grain=6)
        if not (height % 2 or width % 2):
            probes[DETAILS[1]] = detail(height // 2, width // 2, grain=2)
    else:
        probes[DETAILS[0]] = detail(height, width, grain=2)
    if is_photo:
        for name, orientation in TURNED.items():
            probes[name] = Probe(np.ascontiguousarray(np.rot90(colours[0], {6: 1, 3: 2}[orientation])), orientation)
        opacity = quarters(np.array([[[0], [255]], [[128], [0]]], np.uint8))
        probes[TRANSPARENT] = Probe(np.concatenate([colours[1], opacity], axis=-1))
    return probes
