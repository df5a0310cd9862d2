"""Keeps what places a raster on the earth, and writes another raster at the same place."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np

from imagenorm import files
from imagenorm.core.masked import Masked, map_layers
from imagenorm.formats.tiff import gdal
from imagenorm.pixels.convert_numpy import TURNS
from imagenorm.pixels.samples import rounded

# The pixel scale, tie points or ground control points, transformation, three tags of keys, and RPC coefficients.
_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
# What takes the place of a raster's extension in the names of its world file, projection and RPC coefficients.
_SIDECARS = (".tfw", ".tifw", ".tiffw", ".wld", ".prj", ".rpb", "_rpc.txt")
_AUX = ".tif.aux.xml"
_AUX_ELEMENTS = ("SRS", "GeoTransform", "GCPList", "Metadata[@domain='RPC']", "Metadata[@domain='xml:ESRI']")
_TILE = 256
_MOST_CLASSIC_BYTES = 1 << 31  # A larger raster might not compress to the 4 GiB that a classic TIFF holds.


@dataclasses.dataclass(frozen=True)
class Georeference:
    """The tags that place a TIFF's pixels, as they are stored, and the path beside which further files may do so."""

    tags: tuple[tuple[int, int, int, bytes], ...]  # The code, type, count and value of each.
    byteorder: str
    size: tuple[int, int]  # The stored height and width.
    path: str | None
    orientation: int  # By which its pixels were turned upright.
    suffix = ".tif"

    @classmethod
    def of(cls, page: Any, path: str | None, orientation: int) -> "Georeference":
        handle, tags = page.parent.filehandle, []
        for tag in filter(None, map(page.tags.get, _TAGS)):
            handle.seek(tag.valueoffset)
            tags.append((tag.code, int(tag.dtype), tag.count, handle.read(tag.valuebytecount)))
        return cls(tuple(tags), page.parent.byteorder, (page.imagelength, page.imagewidth), path, orientation)

    def places(self, sides: dict[str, int]) -> bool:
        """Tells whether the file has a georeference, and it is one of an image with these sides."""
        swaps, _ = TURNS[self.orientation]
        return tuple(map(sides.get, "WH" if swaps else "HW")) == self.size and bool(self.tags or self._sidecars)

    @functools.cached_property
    def _sidecars(self) -> dict[str, bytes]:
        """The content of each file that places the raster, by what follows the stem in its name."""
        if self.path is None:
            return {}
        stem, contents = os.path.splitext(self.path)[0], {}
        for suffix in _SIDECARS:
            if path := next(filter(files.exists, (stem + suffix, stem + suffix.upper())), None):
                contents[suffix.replace("tiffw", "tifw")] = gdal.read_beside(path, f"the {suffix} beside it")
        # The rest of an .aux.xml describes the source's own values, such as their scale and statistics.
        theirs, ours = gdal.read_sidecar(self.path), ElementTree.Element("PAMDataset")
        ours.extend([element for name in _AUX_ELEMENTS for element in theirs.findall(name)])
        return contents | ({_AUX: ElementTree.tostring(ours)} if len(ours) else {})

    def write(self, path: str, result: Masked, layout: str, dtype: np.dtype) -> None:
        """Writes a GeoTIFF a tile at a time, and its sidecar files. Every axis but the height and width gives bands."""
        import tifffile

        swaps, mirrored = TURNS[self.orientation]  # GDAL places the pixels as they are stored.
        plane = layout.index("H"), layout.index("W")
        pixels, mask = map_layers(
            result, lambda layer: np.flip(np.moveaxis(layer, plane, (0, 1)), mirrored).swapaxes(0, int(swaps))
        )
        bands = math.prod(pixels.shape[2:])
        options: dict[str, Any] = {"tile": (_TILE, _TILE), "compression": "zlib", "metadata": None}
        is_big = pixels.size * dtype.itemsize > _MOST_CLASSIC_BYTES
        with (
            files.replacing(path) as stream,
            tifffile.TiffWriter(stream, bigtiff=is_big, byteorder=self.byteorder) as tiff,
        ):
            tiff.write(
                _tiles(pixels, dtype),
                shape=(*self.size, bands) if bands > 1 else self.size,
                dtype=dtype,
                photometric="rgb" if bands == 3 and dtype == np.uint8 else "minisblack",
                planarconfig="contig" if bands > 1 else None,
                extratags=[(*tag, True) for tag in self.tags],
                buffersize=16 << 20,
                **options,
            )
            if mask is not None:
                tiff.write(mask.reshape(self.size), photometric="mask", subfiletype=4, **options)
        stem = path.removesuffix(self.suffix)
        for suffix in (*_SIDECARS, _AUX):
            if suffix in self._sidecars:
                files.write(stem + suffix, self._sidecars[suffix])
            else:  # One of an earlier prediction would move this raster.
                with contextlib.suppress(FileNotFoundError):
                    os.remove(stem + suffix)


def _tiles(pixels: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
    for top in range(0, pixels.shape[0], _TILE):
        for left in range(0, pixels.shape[1], _TILE):
            tile = pixels[top : top + _TILE, left : left + _TILE]
            yield rounded(tile, dtype).reshape(*tile.shape[:2], -1)
