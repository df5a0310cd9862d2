"""Reads splits that are given as lists of names, as in Pascal VOC's ImageSets/Segmentation/train.txt."""

import os
import re
from collections.abc import Callable, Sequence

from imagenorm.errors import ImagenormError
from imagenorm.files.stores import Unreachable
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import TEST, TRAIN
from imagenorm.sources.image_names import ImageNames, bare
from imagenorm.sources.location import FoundFile, PassedOver
from imagenorm.sources.names import grouped, name_key, split_in
from imagenorm.sources.protocol import Listing

Read = Callable[[FoundFile], str]
_FLAGS = {"1": TRAIN, "0": TEST}  # CUB and NABirds call this column is_training_image.


def is_list(file: FoundFile) -> bool:
    """Tells whether a file is named after a split alone, as train.txt and trainval.txt are. train1.txt is a fold's."""
    return file.extension == "txt" and file.stem.isalpha() and split_in(file.stem)[1] == ""


def apply(names: ImageNames, texts: list[FoundFile], read: Read, listing: Listing) -> Sequence[Entry]:
    """Gives the entries their splits, from the folder of lists that names the usable examples most exactly."""
    entries = names.entries
    if not texts or any(entry.split for entry in entries):
        return entries
    options = {
        folder: _from_lists(group, names, read) or _from_flags(group, names, read, listing)
        for folder, group in grouped(texts, lambda file: os.path.dirname(file.source)).items()
    }
    options = {folder: splits for folder, splits in options.items() if TRAIN in splits.values()}
    if not options:
        return entries
    usable = {number for number, entry in enumerate(entries) if not entry.problem}
    folder = min(options, key=lambda name: len(usable ^ set(options[name])))
    splits = options[folder]
    listing.notes.append(f"The splits are those of the lists in {folder or '.'}/.")
    labelled_splits, placed = {splits[number] for number in usable & set(splits)} | {TRAIN}, []
    for number, entry in enumerate(entries):
        if entry.problem and splits.get(number) not in labelled_splits:  # VOC has masks for only some of its images.
            listing.passed_over += [PassedOver(path, entry.problem, is_data=True) for path in entry.all_paths]
        else:
            placed.append(entry._replace(split=splits.get(number)))
    return placed


def _from_lists(texts: list[FoundFile], names: ImageNames, read: Read) -> dict[int, str]:
    """Returns the split of each example that train.txt and its siblings name. What two lists name is held out."""
    lists = {file: split for file in texts if is_list(file) and (split := split_in(file.stem)[0])}
    splits: dict[int, str] = {}
    for file in sorted(lists, key=lambda file: lists[file] != TRAIN) if len(set(lists.values())) > 1 else ():
        for line in _lines(file, read):
            if (number := _find(names, line, line.split()[0])) is not None:
                splits[number] = lists[file]
    return splits


def _from_flags(texts: list[FoundFile], names: ImageNames, read: Read, listing: Listing) -> dict[int, str]:
    """Returns the splits of train_test_split.txt, whose rows name images by the keys that another list gives them."""

    def pairs(file: FoundFile) -> dict[str, str]:
        return dict(row for line in _lines(file, read) if len(row := re.split(r"\s+", line, maxsplit=1)) == 2)

    for file in (file for file in texts if name_key(file.stem) == "traintestsplit"):
        flags = pairs(file)
        for other in texts if set(flags.values()) == set(_FLAGS) else ():
            # Only a file's name counts, since a class's number in another list may equal an image's stem.
            paths = {key: path for key, path in pairs(other).items() if key in flags and bare(path) != path}
            numbers = {key: _find(names, path) for key, path in paths.items()}
            if splits := {number: _FLAGS[flags[key]] for key, number in numbers.items() if number is not None}:
                listing.tables += [file.path, other.path]
                return splits
    return {}


def _lines(file: FoundFile, read: Read) -> list[str]:
    try:
        return [line.strip() for line in read(file).splitlines() if line.strip()]
    except Unreachable:
        raise
    except ImagenormError:  # Some other text.
        return []


def _find(names: ImageNames, *spellings: str) -> int | None:
    """Returns the one example whose path ends as a name does."""
    paths = [bare(name).split("/") for name in spellings]
    endings = ("/".join(parts[start:]) for parts in paths for start in range(len(parts)))
    return next((numbers[0] for name in endings if len(numbers := names.by_ending.get(name, [])) == 1), None)
