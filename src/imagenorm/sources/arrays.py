"""Finds images, labels and splits among named arrays: an .npz, an HDF5 file, or a few .npy files side by side."""

import collections
import math
import os
import re
from typing import NamedTuple

import numpy as np

from imagenorm import files
from imagenorm.config import IMAGE, TARGET, Data
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats import npy, recognition, stacks
from imagenorm.formats.pixels import Unreadable, reason_for
from imagenorm.formats.table import FORMATS
from imagenorm.sources import entries, folders, labels, layout
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import TRAIN
from imagenorm.sources.location import FoundFile, Location, PassedOver
from imagenorm.sources.names import LABEL_NAMES, grouped, role_of, some, split_in
from imagenorm.sources.protocol import Listing

_WITH_MEMBERS = {"npz", *(name for row in FORMATS if row.members for name in row.extensions)}
_MOST_NPY = 12  # More in one folder are images, whatever their names.


class Array(NamedTuple):
    source: str
    path: str
    member: str | None
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        return stacks.read_labels(self.path, self.member)


def fits(file: FoundFile, location: Location) -> bool:
    """Tells whether a file holds named arrays, or is one of a few .npy files named for a split or for labels."""
    if file.extension != "npy" or (file.is_given and not file.split):
        return file.extension in _WITH_MEMBERS
    siblings = location.beside(file)
    if len(siblings) > 4 * _MOST_NPY:
        return False
    images = [other for other in siblings if other.extension in recognition.IMAGE_EXTENSIONS]
    stems = [other.stem for other in images if other.extension == "npy"]
    named = [stem for stem in stems if split_in(stem)[0] or _role_word(stem) in LABEL_NAMES]
    return len(images) - 1 <= len(stems) <= _MOST_NPY and any(not re.search(r"[_-]\d", stem) for stem in named)


def _role_word(name: str) -> str:
    """Returns the word that says what an array is: the last, as in mnist_labels or scan/image, or a first x or y."""
    words = re.split(r"[_\-/. ]", name.lower())
    return words[0] if words[0] in ("x", "y") else words[-1]


def list_files(array_files: list[FoundFile], location: Location) -> Listing:
    """Lists the stacks of examples in these files, with their splits, labels and other columns."""
    listing, data = Listing(), location.data
    named = layout.with_splits_in_names(array_files)
    array_files = named if any(file.split == TRAIN for file in named) else array_files
    loose = grouped(array_files, lambda file: os.path.dirname(file.path) if file.extension == "npy" else file.path)
    sets = {group[0].path: group for group in loose.values()}
    # A set of .npy files has its splits inside, as an .npz may.
    firsts = [
        group[0]._replace(split=None) if len({f.split for f in group}) > 1 else group[0] for group in sets.values()
    ]
    bare = Location(location.name, Data(data=location.name), [], splits_are_given=location.splits_are_given)
    placed = folders.arrange(firsts, bare, listing, lambda few, images: ())
    listing.inferred_features, listing.split_places, listing.notes = {}, {}, []  # A config names arrays, not paths.

    listed: list[Entry] = []
    stored: dict[int, tuple[str, np.ndarray]] = {}  # By the number of an entry: its labels, and their name.
    for place in placed:
        try:
            for entry, label in _entries(place, sets, data, listing):
                stored |= {len(listed): label} if label else {}
                listed.append(entry)
        except (Unreadable, OSError) as error:
            paths = tuple(file.path for path in place.paths.values() for file in sets[path])
            listed.append(place._replace(problem=reason_for(error), label_paths=paths))
    if any(len(entry.paths) > 1 for entry in listed) and len({entry.label for entry in listed}) == len(listed):
        listed, listing.labels = [entry._replace(label=None) for entry in listed], None  # Each folder is one case.
    if stored:
        _add_labels(listed, stored, listing)
    listing.chunks = entries.chunks(entries.fill(listing, listed))
    accounted = {*(listing.used or ()), *(item[0] for item in (*listing.skipped, *listing.passed_over))}
    unused = "its array is neither image nor label"
    listing.passed_over += [
        PassedOver(file.path, unused, is_data=True) for file in array_files if file.path not in accounted
    ]
    return listing


def _arrays_by_split(group: list[FoundFile]) -> dict[str | None, dict[str, Array]]:
    """Returns the arrays by split, and then by name without the split, so that x_train becomes x."""
    by_split: dict[str | None, dict[str, Array]] = collections.defaultdict(dict)
    for file in group:
        if file.extension == "npy":
            with files.open_binary(file.path, buffered=False) as stream:
                held = {file.stem: Array(file.source, file.path, member=None, shape=npy.read_npy_header(stream)[0])}
        else:
            shapes = stacks.members(file.path)
            held = {name: Array(f"{file.source}:{name}", file.path, name, shapes[name]) for name in shapes}
        for name, array in held.items():
            split, base_name = split_in(name)
            split = (split or file.split) if array.member else (file.split or split)
            by_split[split][name if base_name in by_split[split] else base_name] = array
    return by_split


def _entries(
    place: Entry, sets: dict[str, list[FoundFile]], data: Data, listing: Listing
) -> list[tuple[Entry, tuple[str, np.ndarray] | None]]:
    """Returns the entries of one file or set of .npy files, each with its label array's name and values or None."""
    if place.problem:
        return [(place, None)]
    if len(place.paths) > 1:  # As images/a.npz beside masks/a.npz.
        held = {name: next(iter(_arrays_by_split(sets[path]).values()), {}) for name, path in place.paths.items()}
        lone = {
            name: _choose_feature_arrays(_image_arrays(arrays), Data(data=data.data))[0][IMAGE]
            for name, arrays in held.items()
        }
        return [(_entry(place, lone, place.split), None)]
    (path,) = place.paths.values()
    listed = []
    for split, arrays in _arrays_by_split(sets[path]).items():
        label = _label_name(arrays, data)
        images = {name: array for name, array in _image_arrays(arrays).items() if name != label}
        for chosen in _choose_feature_arrays(images, data) if images else []:
            first = next(iter(chosen.values()))
            if label and len(images) > len(chosen) and not data.features and first.member is None:
                raise ImagenormError(f"{path}: the labels may belong to any of {some(images)}. Name one with --key.")
            others = {name: array for name, array in arrays.items() if array.shape == first.shape[:1] and name != label}
            entry = _entry(place, chosen, split)._replace(
                columns={name: texts for name, array in others.items() if (texts := _read_column(array))},
                label_paths=tuple(array.path for name, array in arrays.items() if name in others or name == label),
            )
            if label and arrays[label].shape[:1] == first.shape[:1] and len(first.shape) == 3:
                entry = entry._replace(grey=tuple(name for name, array in chosen.items() if len(array.shape) == 3))
            if label:
                _check_label_count(arrays[label], first)
            listed.append((entry, (label, arrays[label].read()) if label else None))
            if first.member:
                listing.notes += [f"The {name} is the array {array.member}." for name, array in chosen.items()]
                read = {*(array.member for array in chosen.values()), *(arrays[n].member for n in entry.columns)}
                unused = [a.member or "" for name, a in arrays.items() if name != label and a.member not in read]
                listing.notes += [f"Unused arrays: {some(unused, 8)}."] if unused else []
    if not listed and not path.lower().endswith(".npz"):
        listing.passed_over += [PassedOver(file.path, "it holds no images", is_data=True) for file in sets[path]]
        return []
    return listed or [(place._replace(problem="it holds no array of two or more axes"), None)]


def _check_label_count(label: Array, images: Array) -> None:
    """Refuses, before they are read, more labels than the array has images in any layout."""
    if math.prod(label.shape[:1]) > max(images.shape[0], math.prod(images.shape[:-2])):
        raise Unreadable(
            f"{label.source} has {label.shape[0]:,} labels for images of shape {images.shape}; "
            "store one label for each image"
        )


def _entry(place: Entry, chosen: dict[str, Array], split: str | None) -> Entry:
    return Entry(
        source=next(iter(chosen.values())).source,
        split=split or place.split,
        label=place.label,
        paths={name: array.path for name, array in chosen.items()},
        members={name: array.member for name, array in chosen.items() if array.member},
    )


def _image_arrays(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: array for name, array in arrays.items() if len(array.shape) > 1 and array.shape[1:] != (1,)}


def _read_column(array: Array) -> tuple[str, ...]:
    try:
        return tuple(map(labels.text_of, array.read().tolist()))
    except (Unreadable, OSError):  # Such as pickled file names, which are never loaded.
        return ()


def _label_name(arrays: dict[str, Array], data: Data) -> str | None:
    """Returns the name of the array that holds the labels: the one that `label` names, or one named like labels."""
    images = _image_arrays(arrays)

    def may_label(name: str) -> bool:
        shape = arrays[name].shape
        others = [array.shape for other, array in images.items() if other != name and array.shape[:1] == shape[:1]]
        is_a_picture = any(other[:2] == shape and len(other) < 4 and other[2:] < (5,) for other in others)
        return name not in images or (len(shape) == 2 and bool(others) and not is_a_picture)

    if data.label:
        wanted = {data.label, split_in(data.label.removesuffix(".npy"))[1]}
        candidates = [name for name, array in arrays.items() if wanted & {name, array.member}]
        if not candidates and images and len(arrays) > len(images):  # A test split may come without its labels.
            raise ImagenormError(
                f"{data.data}: has no array {data.label!r} for the label. {suggestion(data.label, arrays)}"
            )
        return next(iter(candidates), None)
    taken = {feature.source_name or name for name, feature in data.features.items()}
    named = [name for name in arrays if _role_word(name) in LABEL_NAMES or (name, len(arrays)) == ("arr_1", 2)]
    candidates = [name for name in named if name not in taken and may_label(name)]
    if len(candidates) > 1 and not (candidates := [name for name in candidates if name.lower() in LABEL_NAMES]):
        return None  # They stay as columns, which are named.
    return next(iter(candidates), None)


def _choose_feature_arrays(images: dict[str, Array], data: Data) -> list[dict[str, Array]]:
    """Chooses the array of each feature, for each stack of examples."""
    if not images:
        raise Unreadable("it holds no array of two or more axes")
    first = next(iter(images.values()))
    by_role = {
        role_of(_role_word(name)) or {"x": IMAGE, "y": TARGET}.get(_role_word(name), ""): name for name in images
    }
    if len(data.features) <= 1 and not any(feature.source_name for feature in data.features.values()):
        (only,) = data.described()
        if len(images) == 1 or (first.member is None and (data.features or set(by_role) <= {IMAGE, ""})):
            return [{only: array} for array in images.values()]
    chosen = {}
    for name, feature in data.features.items():
        wanted = split_in((feature.source_name or name).removesuffix(".npy"))[1]
        key = next(
            (key for key in images if key == wanted or images[key].member == (feature.source_name or name)), None
        )
        key = by_role.get(name) if key is None and not feature.source_name else key
        if key is None:
            raise ImagenormError(f"{first.path}: has no array {wanted!r}. {suggestion(wanted, images)}")
        chosen[name] = images[key]
    if not chosen and (IMAGE not in by_role or "" in by_role or len(by_role) < len(images)):
        raise ImagenormError(
            f"{first.path if first.member else os.path.dirname(first.path)}: holds the arrays {some(images, 12)}. "
            "Name the image with --key (in a config, `source`)."
        )
    return [chosen or {name: images[by_role[name]] for name in sorted(by_role, key=lambda name: name != IMAGE)}]


def _add_labels(listed: list[Entry], stored: dict[int, tuple[str, np.ndarray]], listing: Listing) -> None:
    """Gives the entries their stored labels, whose form is decided once for all splits."""
    rows = {}
    for number, (_, values) in stored.items():
        matrix = values.reshape(len(values) if values.ndim else 1, math.prod(values.shape[1:]))
        rows[number] = (matrix[:, 0] if matrix.shape[1] == 1 else matrix).tolist()
    name = next(iter(stored.values()))[0]
    listing.labels = labels.of_values("array", name, [row for entry_rows in rows.values() for row in entry_rows])
    for number, entry_rows in rows.items():
        read = [listing.labels.read(row) for row in entry_rows]
        columns = {key: tuple(cells.get(key, "") for _, cells in read) for key in listing.labels.columns}
        others = {key: column for key, column in listed[number].columns.items() if key != stored[number][0]}
        listed[number] = listed[number]._replace(labels=tuple(text or "" for text, _ in read), columns=others | columns)
