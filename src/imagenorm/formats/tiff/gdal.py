"""Reads the nodata values, scales and offsets that GDAL keeps in a TIFF's tags and in an .aux.xml beside it."""

import math
import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

from imagenorm import files
from imagenorm.formats import limits
from imagenorm.formats.pixels import Unreadable, blaming_the_file
from imagenorm.pixels.metadata import Scaling

_METADATA, _NODATA = 42112, 42113
_NODATA_COLOUR = "NODATA_VALUES"
_AFFECTS_VALUES = re.compile(f"role=.(scale|offset)|{_NODATA_COLOUR}")


class Bands(NamedTuple):
    """What GDAL records about a raster's bands. Each tuple has a value for each band."""

    nodata: tuple[float | None, ...]
    nodata_colour: tuple[float | None, ...]  # The values that mark a gap where all bands have them. May be empty.
    scaling: Scaling


def read_bands(page: Any, path: str | None) -> Bands:
    """Returns the metadata of a page's bands. As in GDAL, the .aux.xml overrides the tags."""
    items = str(page.tags.valueof(_METADATA))  # Other items are free text, which is not always valid XML.
    tag = _parse_xml(items if _AFFECTS_VALUES.search(items) else "<none/>", "its GDAL metadata tag")
    sidecar = read_sidecar(path)

    def texts(element: str) -> list[str | None]:
        in_tag = {item.get("sample"): item.text for item in tag.iterfind(f"Item[@role='{element.lower()}']")}
        beside = {band.get("band"): band.findtext(element) for band in sidecar.iterfind("PAMRasterBand")}
        return [beside.get(str(band + 1)) or in_tag.get(str(band)) for band in range(page.samplesperpixel)]

    nodata = tuple(_parse_number(text or page.tags.valueof(_NODATA), "nodata value") for text in texts("NoDataValue"))
    colour = sidecar.findtext(f"Metadata/MDI[@key='{_NODATA_COLOUR}']")
    colour = colour or tag.findtext(f"Item[@name='{_NODATA_COLOUR}']") or ""
    nodata_colour = tuple(_parse_number(text, _NODATA_COLOUR) for text in colour.split())
    slopes = [_parse_number(text, "scale") for text in texts("Scale")]
    scaling = Scaling.of_bands(
        [1 if slope is None else slope for slope in slopes],
        [_parse_number(text, "offset") or 0 for text in texts("Offset")],
    )
    return Bands(nodata, nodata_colour if len(nodata_colour) == len(nodata) else (), scaling)


def read_sidecar(path: str | None) -> ElementTree.Element:
    """Returns the root of a raster's .aux.xml, which is empty if there is none."""
    if path is None or not files.exists(path + ".aux.xml"):
        return ElementTree.Element("none")
    return _parse_xml(read_beside(path + ".aux.xml", "the .aux.xml beside it"), "the .aux.xml beside it")


def read_beside(path: str, what: str) -> bytes:
    """Returns the content of a small file that describes a raster."""
    limits.check_spare(what, files.stamp(path).size, 0)
    return files.read_bytes(path)


def _parse_xml(content: str | bytes, what: str) -> ElementTree.Element:
    try:
        with blaming_the_file("xml"):
            return ElementTree.fromstring(content)
    except Unreadable as problem:
        raise Unreadable(f"{what} cannot be read: {problem}; mend or remove that") from None


def _parse_number(text: object, what: str) -> float | None:
    if not isinstance(text, str | None):
        raise Unreadable(f"its {what} is not stored as text; set it again with gdal_edit")
    if not text:
        return None
    if "#" in text or "nan" in text.lower():  # As in -1.#INF.
        return math.nan
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise Unreadable(f"its {what} {text!r:.40} is no number; set it again with gdal_edit") from None
