"""Finds the tables beside the images, and gives the examples the splits, columns and labels in them."""

import collections
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from imagenorm import files
from imagenorm.config import LABEL, Data
from imagenorm.errors import ImagenormError
from imagenorm.files.stores import Unreachable
from imagenorm.sources import parquet, split_lists, table_files, table_labels, table_matching, table_splits
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import TEST
from imagenorm.sources.image_names import ImageNames
from imagenorm.sources.location import FoundFile, Location
from imagenorm.sources.names import counted, grouped, some
from imagenorm.sources.protocol import Listing
from imagenorm.sources.table_matching import Match

_PROBE_BYTES = 64 << 10
# More text files than this at one depth annotate single images or classes, and are not opened.
_MOST_NAMES, _MOST_FILES = 64, 1024

Unpack = Callable[[list[FoundFile]], Mapping[str, bytes]]  # Gives the content of those that lie in archives, by path.


class _Texts(NamedTuple):
    """Reads text files, of which some may have been taken out of archives."""

    unpacked: Mapping[str, bytes]

    def top(self, file: FoundFile) -> str:
        """Returns a file's first lines. That does not count as reading it, so an output may still replace it."""
        is_packed = file.path in self.unpacked
        start = (
            self.unpacked[file.path][:_PROBE_BYTES] if is_packed else files.peek(file.path, _PROBE_BYTES, tail=False)
        )
        return table_files.top_of(start.decode(json.detect_encoding(start), "replace"))

    def whole(self, file: FoundFile) -> str:
        if file.path in self.unpacked:
            return files.decode_text(self.unpacked[file.path], file.path)
        return files.read_text(file.path)


def apply(
    entries: list[Entry], found: list[FoundFile], location: Location, listing: Listing, unpack: Unpack | None = None
) -> list[Entry]:
    """Returns the entries with what the lists and tables among the `found` files say of them."""
    names = ImageNames(entries)
    candidates = _candidates(found, names)
    texts = _Texts(unpack(candidates) if unpack else {})
    lists = [file for file in candidates if file.extension == "txt" and not location.splits_are_given]
    listed = split_lists.apply(names, lists, texts.whole, listing)
    if listed is not entries:  # The other lists are for other tasks, as Pascal VOC's for each class are.
        names = ImageNames(listed)
        candidates = [f for f in candidates if f not in lists or split_lists.is_list(f) or LABEL in f.stem.lower()]
    matches = []
    for file in candidates:
        if file.path not in listing.tables and (match := _match(file, texts, names, location, listing)):
            matches.append(match)
    for match in matches:
        if lost := match.lost_rows:
            cells = some(match.table.rows[row].get(match.key) or '""' for row in lost)
            listing.warnings.append(f"{match.file.source} has {counted(len(lost), 'row')} without an image ({cells}).")
    return join(list(names.entries), matches, location.data, listing, None if location.splits_are_given else {})


def join(
    entries: list[Entry],
    matches: list[Match],
    data: Data,
    listing: Listing,
    split_values: Mapping[str, Sequence[str]] | None,
) -> list[Entry]:
    """Merges tables into the entries. `split_values` are those of a split column; None leaves the splits alone."""
    placeholders = _placeholders(matches)
    matches = [match for match in matches if not any(match is other for other in placeholders)]
    for match in placeholders:
        listing.notes.append(f"{match.file.source} is taken for a submission, and gives no labels.")
    for match in matches:
        listing.tables.append(match.file.path)
        listing.notes.append(f"{match.file.source} describes {counted(sum(map(len, match.positions)), 'image')}.")
    if split_values is not None:
        entries, matches = table_splits.apply(entries, matches, placeholders, split_values, listing)
    return table_labels.apply(entries, matches, data, listing)


def _candidates(found: list[FoundFile], names: ImageNames) -> list[FoundFile]:
    """Returns the files that may be tables of many images."""
    texts = [file for file in found if file.extension in (*table_files.EXTENSIONS, "parquet")]
    texts = [file for file in texts if file.extension != "txt" or not _is_named_after_image(file, names)]
    groups = grouped(texts, lambda file: (file.source.count("/"), file.extension)).values()
    few = [group for group in groups if len(group) <= _MOST_FILES and len({f.stem for f in group}) <= _MOST_NAMES]
    lists = [file for file in texts if split_lists.is_list(file)]
    return sorted({*lists, *(file for group in few for file in group)}, key=lambda file: file.source)


def _is_named_after_image(file: FoundFile, names: ImageNames) -> bool:
    return file.stem in names.stems and not split_lists.is_list(file)


def _match(file: FoundFile, texts: _Texts, names: ImageNames, location: Location, listing: Listing) -> Match | None:
    """Joins a table, if it is about the images. One that is not, or cannot be read, never raises."""
    match, share, top = None, None, ""
    try:
        if file.extension == "parquet":
            if table := parquet.side_table(file.path, table_matching.is_id_column):
                match = table_matching.match(file, table, names)
        elif table_matching.is_predictions(top := texts.top(file)):
            return None
        elif (share := table_matching.share_of_images(file, top, names)) is not None:
            match = table_matching.match(file, table_matching.parse(file, texts.whole(file), names), names)
    except Unreachable:
        raise
    except (ImagenormError, OSError) as error:
        if files.is_to_be_replaced(file.path):
            raise
        if share is not None and share >= 0.5:
            has_splits = re.search(r"(?i)\bsplit\b", top) or table_matching.split_of(file)
            (listing.doubts if has_splits and not location.splits_are_given else listing.warnings).append(str(error))
            listing.label_doubt = f"{file.source} names the images, but cannot be read ({str(error).rstrip('.')})"
    if match and not match.has_header and not match.table.names:
        if any(len(row) > 1 for row in match.table.rows):
            listing.label_doubt = listing.label_doubt or f"{file.source} is unused, since it has no header"
        return match if table_matching.split_of(file) and not split_lists.is_list(file) else None
    if match is None and file.extension != "txt":
        problem = "it has no column of the images' paths, names or names without extension"
        listing.label_doubt = listing.label_doubt or f"{file.source} is unused, since {problem}"
    return match


def _placeholders(matches: list[Match]) -> list[Match]:
    """Returns a competition's sample answers: a table called so, or one with a single value under another's columns."""

    def is_constant(match: Match) -> bool:
        return all(len({row.get(column) for row in match.table.rows}) == 1 for column in match.table.names)

    stems = collections.Counter(match.file.stem for match in matches)
    varied = {column for match in matches if not is_constant(match) for column in match.table.names}

    def is_placeholder(match: Match) -> bool:
        is_of_a_split = stems[match.file.stem] > 1 or table_matching.split_of(match.file) not in (None, TEST)
        repeats_columns = bool(match.table.names) and set(match.table.names) <= varied
        is_filler = repeats_columns and len(match.table.rows) > 1 and is_constant(match) and not is_of_a_split
        return not match.file.is_given and (is_filler or "submi" in match.file.stem.lower())

    return list(filter(is_placeholder, matches))
