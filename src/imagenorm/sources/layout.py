"""Reads splits and classes from the folders that files lie in."""

import collections
import itertools
import re
from collections.abc import Collection
from operator import itemgetter

from imagenorm.config import IMAGE, Data
from imagenorm.config.templates import SPLIT_NAMES
from imagenorm.sources.examples import EVAL, TRAIN
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import grouped, name_key, role_of, some, split_in, split_marks, without_split_word
from imagenorm.sources.protocol import Listing

Tree = set[tuple[str, ...]]  # The folders that hold files.
_LEVELS = 4
_MOST_MARKS = 32  # With more, the id comes before the split's word, and no few templates say the names.
_NEUTRAL = ("", "data", "dataset", "dir", "folder", "files", "part", "photos", "pictures", "samples")
_PART = re.compile(r"(?<![a-z])(part|batch|shard|chunk|images?)[_\-. ]?\d+$", re.IGNORECASE)
_STRAY = "it lies outside the {} folders"


def with_splits(found: list[FoundFile], listing: Listing, data: Data) -> list[FoundFile]:
    """Takes the folders that are splits out of `folders`, unless the config says where the splits are."""
    if data.has_templates or any(file.split for file in found):
        return found
    reserved = {(feature.source_name or "").lower() for feature in data.features.values()}
    single = _without_doubles({file.folders for file in found})
    tree = set(single.values())
    options = [(level, _splits_at(tree, level, reserved)) for level in range(_LEVELS)]
    level, splits = min(options, key=lambda option: (not option[1], len(option[1]) == 1))
    if not splits:
        _doubt_if_train_has_one_sibling(tree, listing, reserved)
        return found
    for split in dict.fromkeys(split for split, _ in splits.values()):
        names = [f"{name}/" for name in splits if splits[name][0] == split]
        listing.notes.append(f"The {split} split is {some(names)}.")

    def placed(path: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
        """Finds the split's folder at its level or, since masks may lie deeper than images, at any other."""
        at = next((at for at in (level, *range(len(path))) if at < len(path) and path[at] in splits), None)
        return (None, path) if at is None else (splits[path[at]][0], path[:at] + splits[path[at]][1] + path[at + 1 :])

    places = {path: placed(short) for path, short in single.items()}
    return [file._replace(split=places[file.folders][0], folders=places[file.folders][1]) for file in found]


def _without_doubles(tree: Tree) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Shortens the paths in which unpacking has doubled a split's folder, as in train/train/."""
    children: dict[tuple[str, ...], set[str]] = collections.defaultdict(set)
    for path, depth in itertools.product(tree, range(1, _LEVELS + 1)):
        children[path[:depth]].update(path[depth : depth + 1])

    def is_double(path: tuple[str, ...], at: int) -> bool:
        return at > 0 and children.get(path[:at]) == {path[at - 1]} and bool(split_in(path[at])[0])

    return {path: tuple(name for at, name in enumerate(path) if not is_double(path, at)) for path in tree}


def _doubt_if_train_has_one_sibling(tree: Tree, listing: Listing, reserved: Collection[str]) -> None:
    for level in range(_LEVELS):
        names = list(_subfolders(tree, level))
        trains = [name for name in names if split_in(name)[0] == TRAIN and split_in(name)[1].lower() in _NEUTRAL]
        if len(names) == 2 and len(trains) == 1 and not {name.lower() for name in names} & set(reserved):
            (other,) = set(names) - set(trains)
            listing.doubts.append(
                f"{trains[0]}/ and {other}/ may be splits or classes. In a config, write `splits: {{train: "
                f"{trains[0]}, eval: {other}}}` for splits, or `splits: {{train: .}}` for classes."
            )


def _subfolders(tree: Tree, level: int) -> dict[str, set[str]]:
    below: dict[str, set[str]] = {}
    for path in sorted(tree):
        if len(path) > level:
            below.setdefault(path[level], set()).update(name.casefold() for name in path[level + 1 : level + 2])
    return below


def _splits_at(tree: Tree, level: int, reserved: Collection[str]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Map each split's folder to the split, and to the folder that its other words stand for, if they matter."""
    below = _subfolders(tree, level)
    words_by_name = {name: split_in(name) for name in below if name.lower() not in reserved}
    named = {name: (split, rest) for name, (split, rest) in words_by_name.items() if split}
    glued = _glued_splits([name for name in words_by_name if name not in named])
    if 2 * len(named | glued) > len(below):  # Among many classes, "trainer" and "tester" are two more.
        named |= glued
    others = [name for name in below if name not in named]
    trains = [name for name in named if named[name][0] == TRAIN]
    held_out = [name for name in named if name not in trains]
    if level > 1 and len(others) > len(named):
        return {}

    # A class may be called "train" or "test_tube", so a word alone is not enough.
    rests = [{named[name][1].lower() for name in names} for names in (trains, held_out)]
    by_words = rests[0] & rests[1] or (
        trains and not others and all(r in _NEUTRAL or role_of(r) for r in rests[0] | rests[1])
    )
    anchor = max(trains or held_out, key=lambda name: len(below[name]), default="")
    alike = [name for name in below if name != anchor and len(below[name] & below.get(anchor, set())) > 1]
    unnamed = [name for name in alike if name in others and name.lower() not in reserved]
    flat = [name for name in below if name != anchor and len(below[name]) < 2]
    beside_flat = trains and len(below[anchor]) > 1 and 0 < len(flat) == len(below) - 1 <= 3
    by_subfolders = alike and (len(unnamed) < 2 or set(alike) & set(held_out if trains else ()))
    repeats_siblings = any(len(below[name] & {other.casefold() for other in others}) > 1 for name in held_out)
    if not (by_words or beside_flat or by_subfolders or repeats_siblings):
        return {}
    if len(unnamed) == 1 and not (trains and held_out):
        named[unnamed[0]] = EVAL if trains else TRAIN, named[anchor][1]
    return _without_rivals(named)


def _glued_splits(names: list[str]) -> dict[str, tuple[str, str]]:
    """Returns the split and the rest of names that differ only in a split's word, as traindata and testdata do."""
    cuts = {
        name: (SPLIT_NAMES[word], rest)
        for name, word in itertools.product(names, sorted(SPLIT_NAMES, key=len))  # The longest word that fits wins.
        for rest in {name.lower().removeprefix(word), name.lower().removesuffix(word)} - {name.lower()}
    }
    splits_with = {rest: {split for split, _ in group} for rest, group in grouped(cuts.values(), itemgetter(1)).items()}
    return {name: cut for name, cut in cuts.items() if TRAIN in splits_with[cut[1]] and len(splits_with[cut[1]]) > 1}


def _without_rivals(named: dict[str, tuple[str, str]]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Keeps the other words of a split's several folders (train_images, train_masks), unless they name old copies."""
    rests: dict[str, set[str]] = collections.defaultdict(set)
    for split, rest in named.values():
        rests[split].add(rest.lower())
    several = [words for words in rests.values() if len(words) > 1]
    has_pairs = any(role_of(rest.rpartition("_")[2]) not in (None, IMAGE) for words in several for rest in words)
    recur = len(several) > 1 and len(several[0] & several[1]) > 1
    if has_pairs or recur or any("" not in words for words in several):
        return {name: (split, (without_split_word(name),)) for name, (split, _) in named.items()}
    return {name: (split, ()) for name, (split, rest) in named.items() if not rest or "" not in rests[split]}


def with_splits_in_names(found: list[FoundFile]) -> list[FoundFile]:
    """Read the splits of shards from their names, as in train-00001.tfrecord."""
    return [file._replace(split=file.split or split_in(file.source.rpartition("/")[2])[0]) for file in found]


def with_splits_in_stems(found: list[FoundFile], listing: Listing) -> list[FoundFile] | None:
    """Returns the files with the splits that their own names give, as in train_1.bmp and testA_1.bmp, or else None."""
    if any(file.split for file in found):
        return None
    marks = [split_marks(file.stem) for file in found]
    splits = {mark: split_in(mark[1])[0] for mark in set(marks) if mark}
    unmarked = [file for file, mark in zip(found, marks, strict=True) if not mark]
    if TRAIN not in splits.values() or len(set(splits.values())) < 2 or not _are_few(unmarked, found):
        return None
    if len(splits) > _MOST_MARKS:
        listing.doubts.append(
            f"The files' names seem to give their splits, as in {found[0].source}. Say where with {{split}} in a "
            "template, or write `splits: {train: .}`."
        )
        return None
    listing.notes.append("The splits are those in the files' names.")
    return [file._replace(split=splits[mark]) if mark else file for file, mark in zip(found, marks, strict=True)]


def class_levels(found: list[FoundFile], listing: Listing) -> tuple[list[FoundFile], dict[str | None, int | None]]:
    """Returns the files without the strays among them, and for each split which of its `folders` names the class."""
    by_split: dict[str | None, list[FoundFile]] = collections.defaultdict(list)
    for file in found:
        by_split[file.split].append(file)
    if TRAIN in by_split and _are_few(by_split.get(None, []), found):
        _pass_over(by_split.pop(None, []), "split", listing)
    leading = by_split.get(TRAIN) or found
    level = _class_level(leading)
    if level is None or not _may_be_classes(by_split, leading, level):
        for split, group in by_split.items():
            if level is None and split and TRAIN in by_split and (own := _class_level(group)) is not None:
                listing.warnings.append(
                    f"The {split} split has the folders {some(sorted(_names(group, own)))}, but the training split "
                    "has no class folders, so there are no classes. Sort it alike if there should be."
                )
        return [file for group in by_split.values() for file in group], dict.fromkeys(by_split)
    if set(by_split) == {None}:
        _doubt_if_alike(found, level, listing)

    classes, kept, levels = {name.casefold() for name in _names(leading, level)}, [], {}
    for split, group in by_split.items():
        at = level if classes & {name.casefold() for name in _names(group, level)} else _class_level(group)
        loose = group if at is None else [file for file in group if len(file.folders) <= at]
        if at is not None and _are_few(loose, group):
            _pass_over(loose, "class", listing)
            group = [file for file in group if len(file.folders) > at]
        elif len(loose) < len(group):
            listing.warnings.append(
                f"{some(file.source for file in loose)} lie beside the class folders and have no class. "
                "Sort them in or move them away; `run` cannot use them."
            )
        kept += group
        levels[split] = at
    return kept, levels


def _may_be_classes(by_split: dict[str | None, list[FoundFile]], leading: list[FoundFile], level: int) -> bool:
    """Tells classes from the parts of a download, from folders of one scan, and from places that no splits share."""
    names = _names(leading, level)
    held_out = [_names(group, level) for split, group in by_split.items() if split and group is not leading]
    trained = set(map(name_key, names))
    are_apart = any(len(own) > 1 for own in held_out) and not any(trained & set(map(name_key, own)) for own in held_out)
    are_cases = len(names) == len(leading) and any(file.series for file in leading)
    return not (are_apart or are_cases or all(map(_PART.search, names)))


def _names(found: list[FoundFile], level: int) -> set[str]:
    return {file.folders[level] for file in found if len(file.folders) > level}


def _are_few(loose: list[FoundFile], everything: list[FoundFile]) -> bool:
    return len(loose) <= max(3, len(everything) // 20) and 2 * len(loose) < len(everything)


def _pass_over(strays: list[FoundFile], kind: str, listing: Listing) -> None:
    listing.passed_over += [item for file in strays for item in file.passed_over(_STRAY.format(kind))]


def _class_level(found: list[FoundFile]) -> int | None:
    """Find the first level with several folders. Those above it only wrap the data."""
    for level in itertools.count():
        names = _names(found, level)
        if len(names) > 1:
            return level
        if not names or not _are_few([file for file in found if len(file.folders) <= level], found):
            break
    return None


def _doubt_if_alike(found: list[FoundFile], level: int, listing: Listing) -> None:
    """Records a doubt if the class folders share most of their subfolders, which may then be the real classes."""
    below = _subfolders({file.folders for file in found}, level)
    widest = max(below.values(), key=len)
    alike = [name for name in below if len(below[name] & widest) > 1 and 2 * len(below[name] & widest) >= len(widest)]
    if len(alike) > 1:
        template = "{*}/" * level + "{folder}/{label}/{**}/{*}"
        listing.class_doubts.append(
            f"{some(alike)} have the same subfolders ({some(sorted(widest))}). If they are splits, say which in a "
            f"config, as in `splits: {{train: {alike[0]}, eval: {alike[1]}}}`. If they are the classes, write "
            f'`splits: {{train: .}}`. If their subfolders are, write `features: {{image: {{source: "{template}"}}}}`.'
        )
