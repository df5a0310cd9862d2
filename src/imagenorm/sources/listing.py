"""Hands each file at a location to the source that fits it, and joins their listings."""

import collections
import os
import re

from imagenorm import files
from imagenorm.config import SPAN, Data
from imagenorm.errors import ImagenormError
from imagenorm.formats import recognition
from imagenorm.sources import archives, layout, table
from imagenorm.sources.location import FoundFile, Location, PassedOver, open_location
from imagenorm.sources.names import common_start, counted, some
from imagenorm.sources.protocol import Listing

# These often hold images, in a form that no source reads.
_CONTAINERS = {"7z", "rar", "zst", "arrow", "feather", "mdb", "rec", "beton", "mds", "pkl", "pickle", "pt", "mat", "nc"}


def _find_spans(data: Data) -> dict[int, str]:
    """Returns the locations that fit the pattern and have the `spans` highest numbers, by their number."""
    before, _, after = data.data.partition(SPAN)
    folder, prefix = os.path.split(before)
    suffix, _, below = after.partition("/")
    names = [name for name, _ in files.list_folder(folder or ".")] if files.is_folder(folder or ".") else []
    matches = [re.fullmatch(f"{re.escape(prefix)}([0-9]+){re.escape(suffix)}", name) for name in names]
    spans = {int(match[1]): os.path.join(folder, match[0], below).rstrip("/") for match in matches if match}
    if len(spans) < len(names := [match[0] for match in matches if match]):
        raise ImagenormError(f"{data.data}: two of {some(names, 8)} have the same number, as 1 and 01 do. Rename one.")
    if not spans:
        raise ImagenormError(f"{data.data}: nothing matches. {SPAN} stands for a whole number, as in day-1, day-2.")
    return dict(sorted(spans.items())[-data.spans :])


def list_source(data: Data) -> tuple[Listing, dict[int, tuple[str, Listing]]]:
    """Returns the whole listing, and the location and the listing of each span. Only `resolve` calls this."""
    places = _find_spans(data) if SPAN in data.data else {0: data.data}
    spans = {}
    for number, name in places.items():
        parts = _list_by_source(open_location(name, data))
        spans[number] = name, _merge_listings(parts, data)
    listings = [listing for _, listing in spans.values()]
    whole = _merge_listings(listings, data) if len(listings) > 1 else listings[0]
    if missing := set(data.splits) - whole.splits:
        raise ImagenormError(
            f"{data.data}: `splits` gives {some(sorted(missing))} no images. It names folders or files inside `data`, "
            "which must be a folder or an archive, or the values of a manifest's `split` column."
        )
    return whole, spans


def _list_by_source(location: Location) -> list[Listing]:
    """Returns a listing of the files that no source takes, and then one from each source that takes some.

    Raises unless exactly one source finds examples.
    """
    overall = Listing(features=[], splits=set(), used=[], passed_over=list(location.passed_over), root=location.root)
    owners, is_templated = {}, location.data.has_templates
    sources = [source for source in table.SOURCES if source.takes_templates or not is_templated]
    for file in location.found:
        if owner := next((source.name for source in sources if source.fits(file, location)), None):
            owners[file] = owner
        else:
            overall.passed_over.append(_side_file(file))
    if {"archives", "Parquet"} & set(owners.values()):  # The few images beside them are illustrations.
        strays = [file for file, name in owners.items() if name == "image files"]
        overall.passed_over += [
            PassedOver(file.path, "it lies beside archives or Parquet files", is_data=True) for file in strays
        ]
        owners = {file: name for file, name in owners.items() if name != "image files"}
    claimed = collections.defaultdict(list)
    for name, file in zip(owners.values(), layout.with_splits(list(owners), overall, location.data), strict=True):
        claimed[name].append(file)

    parts = []
    for source in table.SOURCES:
        if source.name in claimed:
            listing = source.list(claimed[source.name], location)
            if listing.used is None:
                left = {item.path for item in listing.passed_over}
                listing.used = [file.path for file in claimed[source.name] if file.path not in left]
            parts.append(listing)
            overall.kinds += [source.name] if listing.chunks else []
    for name, feature in location.data.features.items():
        if feature.channels and not feature.templates and overall.kinds != ["manifest"]:
            raise ImagenormError(
                f"features: {name}: channels names the values of {{channel}} in a template, or a manifest's columns. "
                'Give a template as its `source`, such as "{id}_{channel}.tif".'
            )
    if not overall.kinds:
        left_out = [item for listing in (overall, *parts) for item in listing.passed_over]
        causes = "".join(f" {os.path.basename(i.path)}: {i.reason}." for i in [i for i in left_out if i.is_data][:3])
        raise ImagenormError(
            f"{location.name}: holds no images ({counted(len(left_out), 'other file')}).{causes} Give a folder of "
            "images, a manifest, arrays, an archive, Parquet files or TFRecords."
        )
    if len(overall.kinds) > 1:
        firsts = [f"{name} ({claimed[name][0].source})" for name in overall.kinds]
        raise ImagenormError(
            f"{location.name}: mixes {' and '.join(firsts)}, which may hold the same images or different kinds. Give "
            "the ones that are meant, by their folder or by a pattern."
        )
    return [overall, *parts]


def _side_file(file: FoundFile) -> PassedOver:
    """Returns a file that no source takes, with the reason why it is passed over."""
    if archives.is_archive(file) or file.extension == "parquet":
        return PassedOver(file.path, "it lies beside loose images; to read it instead, give its own path", is_data=True)
    if file.extension in _CONTAINERS:
        return PassedOver(
            file.path, f"a .{file.extension} file is not read; if it holds images, unpack or convert it", is_data=True
        )
    owner = recognition.described_by(file.path)
    return PassedOver(file.path, f"it describes {os.path.basename(owner)}" if owner else "it is not an image")


def _merge_listings(listings: list[Listing], data: Data) -> Listing:
    """Merges the listings of several sources or spans, and raises if their features differ."""
    filled = [listing for listing in listings if listing.chunks]
    features = [listing.features for listing in filled if listing.features] or [list(data.described())]
    if other := next((names for names in features if set(names) != set(features[0])), None):
        raise ImagenormError(
            f"{data.data}: some examples hold {', '.join(features[0])}, and others {', '.join(other)}. "
            "Give one kind, by its folder or a pattern."
        )
    counts = [listing.expected for listing in filled]
    whole = Listing(
        chunks=[chunk for listing in filled for chunk in listing.chunks],
        features=features[0],
        splits={split for listing in filled for split in listing.splits},
        labels=next((listing.labels for listing in filled if listing.labels), None),
        columns=list(dict.fromkeys(name for listing in filled for name in listing.columns)),
        expected=None if None in counts else sum(filter(None, counts)),
        used=[path for listing in listings for path in (*listing.tables, *(listing.used or ()))],
        skipped=[item for listing in listings for item in listing.skipped],
        containers=[path for listing in listings for path in listing.containers],
        kinds=list(dict.fromkeys(kind for listing in listings for kind in listing.kinds)),
        root="/".join(common_start([listing.root.split("/") for listing in listings if listing.root])),
        split_places=filled[0].split_places if len(filled) == 1 else {},
        layout_reason=filled[0].layout_reason if len(filled) == 1 else "",
        path_columns=list(dict.fromkeys(name for listing in filled for name in listing.path_columns)),
        inferred_features=filled[0].inferred_features if len(filled) == 1 else {},
        notes=list(dict.fromkeys(note for listing in listings for note in listing.notes)),
        warnings=[warning for listing in listings for warning in listing.warnings],
        doubts=[doubt for listing in listings for doubt in listing.doubts],
        class_doubts=[doubt for listing in listings for doubt in listing.class_doubts],
        label_doubt=next((listing.label_doubt for listing in listings if listing.label_doubt), ""),
    )
    taken = {*(whole.used or ()), *(path for path, _ in whole.skipped)}  # A manifest may use what the walk left.
    whole.passed_over = [item for listing in listings for item in listing.passed_over if item.path not in taken]
    return whole
