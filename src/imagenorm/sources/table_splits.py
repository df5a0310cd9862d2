"""Reads splits from the tables beside the images: from a column, or from names such as train.csv and test.csv."""

from collections.abc import Mapping, Sequence

from imagenorm.config.templates import SPLIT, SPLIT_NAMES
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import TEST, TRAIN
from imagenorm.sources.names import name_key, some, split_in
from imagenorm.sources.protocol import Listing
from imagenorm.sources.split_lists import is_list
from imagenorm.sources.table_files import SPLIT_COLUMNS
from imagenorm.sources.table_matching import Match, split_of

_SURE_COLUMNS = (SPLIT, "partition")  # A `set` or a `subset` may be anything.
_FLAG_COLUMNS = ("istrain", "istraining", "istrainingimage")
_FLAGS = {"1": TRAIN, "true": TRAIN, "0": TEST, "false": TEST}
_NEUTRAL = ("", "labels", "list", "annotations", "data", "metadata", "ids", "images", "files")
_REMEDY = "or write `splits: {train: .}` in a config to do without splits."


def apply(
    entries: list[Entry],
    matches: list[Match],
    submissions: list[Match],
    values: Mapping[str, Sequence[str]],
    listing: Listing,
) -> tuple[list[Entry], list[Match]]:
    """Returns the entries in their splits, and the tables without their split columns."""
    claims: dict[int, tuple[str, str]] = {}  # By position: the split, and the table that gives it.
    stripped, clashes = [], []
    for match in matches:
        column, row_splits = _splits_of_rows(match, matches, values, listing)
        names = {key: name for key, name in match.table.names.items() if key != column}
        stripped.append(match._replace(table=match.table._replace(names=names)))
        for split, positions in zip(row_splits, match.positions, strict=True):
            for position in positions if split else ():
                entry, claim = entries[position], (split or "", match.file.source)
                # A table may hold out a part of train/, but never trains on what a folder holds out.
                earlier = (entry.split, "its folder") if entry.split not in (None, TRAIN) else claim
                earlier = claims.setdefault(position, earlier)
                if earlier[0] != split:
                    clashes.append(f"{entry.source} is in {earlier[0]} by {earlier[1]}, and in {split} by {claim[1]}")
    if clashes:
        listing.doubts.append(f"{clashes[0]}. Mend that, give one table as the source, {_REMEDY}")
    splits = {position: split for position, (split, _) in claims.items()}
    described = {position for match in matches for positions in match.positions for position in positions}
    for match in submissions if described else ():
        unplaced = (at for positions in match.positions for at in positions if not entries[at].split)
        splits |= {position: TEST for position in unplaced if position not in described}
    if splits and TRAIN not in splits.values() and not values:  # As for labels.csv beside test.csv.
        splits = {position: TRAIN for position in described if not entries[position].split} | splits
    moved = {position: split for position, split in splits.items() if split != entries[position].split}
    if moved:
        listing.notes.append("The tables give the splits.")
        listing.split_places = {}  # In a config, those would overrule the tables.
    return [entry._replace(split=moved[at]) if at in moved else entry for at, entry in enumerate(entries)], stripped


def _splits_of_rows(
    match: Match, matches: list[Match], values: Mapping[str, Sequence[str]], listing: Listing
) -> tuple[str | None, Sequence[str | None]]:
    """Returns a table's split column, if it has one, and the split of each row."""
    configured = {value.lower(): split for split, names in values.items() for value in names}
    rows = match.table.rows
    if match.file.is_given and match.file.split:
        return None, [match.file.split] * len(rows)
    for column in (key for key in (*_SURE_COLUMNS, *SPLIT_COLUMNS, *_FLAG_COLUMNS) if key in match.table.names):
        meanings = configured or (_FLAGS if column in _FLAG_COLUMNS else SPLIT_NAMES)
        cells = [row.get(column, "").lower() for row in rows]
        unknown = sorted(set(cells) - {*meanings, ""})
        if column not in _SURE_COLUMNS and not meanings.keys() & set(cells):
            continue
        if unknown and not configured:
            listing.doubts.append(
                f"The column {match.table.names[column]} of {match.file.source} holds {some(map(repr, unknown))}, "
                "which names no split. Give the table as `data`, with a line such as "
                f'`splits: {{train: ["{unknown[0]}"]}}`, {_REMEDY}'
            )
        return column, [meanings.get(cell) for cell in cells]
    return None, [_split_by_name(match, matches)] * len(rows)


def _split_by_name(match: Match, matches: list[Match]) -> str | None:
    """Returns the split of train_labels.csv, or of val_2019.csv beside train_2019.csv, but not of test_errors.csv."""
    if is_list(match.file) and not match.file.is_given:  # `split_lists` has judged it.
        return None
    split = split_of(match.file)
    _, base_name = split_in(match.file.stem)
    siblings = {split_of(other.file) for other in matches if split_in(other.file.stem)[1] == base_name} - {None}
    return split if name_key(base_name) in _NEUTRAL or len(siblings) > 1 else None
