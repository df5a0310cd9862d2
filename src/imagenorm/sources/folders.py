"""Lists image files, by the config's templates or by inferred ones."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from imagenorm.config import IMAGE
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats import recognition, stacks
from imagenorm.formats.pixels import Unreadable
from imagenorm.formats.table import FORMATS
from imagenorm.sources import entries, evidence, inference, series, side_tables, templated
from imagenorm.sources.entries import Entry
from imagenorm.sources.evidence import Sample
from imagenorm.sources.examples import Example, Skipped
from imagenorm.sources.location import FoundFile, Location
from imagenorm.sources.names import some
from imagenorm.sources.protocol import Listing
from imagenorm.sources.templated import Layout

Read = Callable[[list[Entry], Mapping[str, Image]], Iterable[Example | Skipped]]
_WHOLE_IMAGES = {extension for row in FORMATS if not row.study_role for extension in row.extensions}


def fits(file: FoundFile, location: Location) -> bool:
    """Accept an image by its name, or else by its first bytes. An unreadable file is accepted, to be reported."""
    if file.extension in recognition.IMAGE_EXTENSIONS:
        return True
    try:
        return not recognition.described_by(file.path) and recognition.is_any_image(location.head(file))
    except OSError:
        return True


def list_files(found: list[FoundFile], location: Location) -> Listing:
    listing = Listing()
    listed = side_tables.apply(examples(found, location, listing), location.found, location, listing)
    listing.chunks = entries.chunks(entries.fill(listing, listed))
    return listing


def examples(found: list[FoundFile], location: Location, listing: Listing) -> list[Entry]:
    """Builds the entries of loose files."""
    roles = stacks.study_roles(file.path for file in found if file.extension not in _WHOLE_IMAGES)
    return arrange(series.with_series(found, roles, location.data, listing), location, listing, _first_of_each)


def _first_of_each(few: list[Entry], images: Mapping[str, Image]) -> Iterable[Example | Skipped]:
    for entry in few:
        with contextlib.suppress(ImagenormError):  # Such a file may turn out to be no part of the data.
            yield from itertools.islice(entries.read_entry(entry, images), 1)


def arrange(found: list[FoundFile], location: Location, listing: Listing, read: Read) -> list[Entry]:
    """Builds an entry for each image, or for each image and the files that belong to it. `read` reads a few."""
    if location.data.has_templates:
        examples = templated.examples(found, Layout.of(location.data), listing, location.name)
        if columns := [name for name in listing.path_columns if name != "id"]:
            listing.notes.append(f"The templates give the columns {', '.join(columns)}.")
        return examples
    samples: dict[str, Sample | None] = {}

    def look(chosen: Sequence[FoundFile]) -> list[Sample | None]:
        samples.update(_samples([file for file in chosen if file.path not in samples], location, read))
        return [samples[file.path] for file in chosen]

    found, layout = inference.infer(_without_caches(found, listing), location, listing, look)
    for name, keys in layout.features().items():
        channels = f", channels {', '.join(layout.templates[name][0].channels)}" if "channels" in keys else ""
        listing.notes.append(
            f"The {name} files are {some(t.text for t in layout.templates[name] if not t.excludes)}{channels}."
        )
    if listing.layout_reason:
        listing.notes.append(f"They go together since {listing.layout_reason}.")
    listing.inferred_features = layout.features()
    examples = templated.examples(found, layout, listing, location.name)
    texts = [template.text for templates in layout.templates.values() for template in templates]
    # Without templates in a config, `splits` can name only whole folders.
    if listing.layout_reason or not any(re.search(r"[^/]\{split|\{split[^{}]*\}[^/]", text) for text in texts):
        used = {entry.split for entry in examples}
        listing.split_places = {split: list(values) for split, values in layout.splits.items() if split in used}
    return examples


def _samples(chosen: list[FoundFile], location: Location, read: Read) -> dict[str, Sample | None]:
    """Returns a sample of each file by its path. A file that cannot be read gives None, and is reported later."""
    declared = next(iter(location.data.described().values())).stored_as()
    image = Image(**{key: value for key, value in declared.given().items() if key in ("layout", "max_pixels")})
    few = [
        Entry(file.path, None, None, {IMAGE: file.path}, series={file.path: file.series} if file.series else {})
        for file in chosen
    ]
    samples: dict[str, Sample | None] = dict.fromkeys(file.path for file in chosen)
    for item in read(few, {IMAGE: image}):
        path = item.source.removesuffix("[0]")  # Of a stack, the first image stands for all.
        if isinstance(item, Example) and path in samples:
            with contextlib.suppress(Unreadable):
                samples[path] = evidence.sample_of(item.values[IMAGE], image)
    return samples


def _place(file: FoundFile) -> tuple[str, str]:
    return file.path.rpartition("/")[0], file.stem


def _without_caches(found: list[FoundFile], listing: Listing) -> list[FoundFile]:
    """Pass over the decoded a.npy that training tools leave beside a.png."""
    if not any(file.extension == "npy" for file in found):
        return found
    originals, kept = {_place(file) for file in found if file.extension != "npy"}, []
    for file in found:
        if file.extension == "npy" and _place(file) in originals:
            listing.passed_over += file.passed_over("it is taken for a cache of the image of the same name")
        else:
            kept.append(file)
    return kept
