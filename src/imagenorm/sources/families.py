"""Describes families of files, and aligns those whose names run parallel.

A family may be a class, a feature or a channel. `divisions` finds them by name, and `judging` decides by the pixels.
"""

import dataclasses
import functools
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from imagenorm.config.templates import escape
from imagenorm.sources.examples import TRAIN, printable
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import SPLIT_WORD, grouped, split_marks

ClassLevels = Mapping[str | None, int | None]  # For each split, the place in a folder's `names` that gives the class.
SAMPLED_NAMES = 400
_GAP = "\0"  # Stands for a family's word in the middle of a name.
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_GUID = re.compile(r"(?<=.)[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$")  # Plate imagers end each name in one.


class Folder(NamedTuple):
    """The files of one folder that have one extension, and the template of each segment of its path."""

    texts: tuple[str, ...]
    levels: tuple[int, ...]  # The segments that are no split's, by their place in `texts`.
    names: tuple[str, ...]  # Of those segments.
    split: str | None
    split_value: str  # What `{split}` matches in it.
    ending: str  # The template of what follows the stems.
    files: dict[str, FoundFile]  # By stem.
    opening: str = ""  # The template of what comes before the stems, if that names the split.
    key_levels: tuple[int, ...] = ()  # The places in `names` whose folders tell one example from another.

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(self.names[level] for level in self.key_levels)

    def with_texts(self, texts: Mapping[int, str]) -> "Folder":
        """Returns the folder with other templates for some of its `names`."""
        by_segment = {self.levels[level]: text for level, text in texts.items()}
        return self._replace(texts=tuple(by_segment.get(at, text) for at, text in enumerate(self.texts)))


def folders_of(found: Iterable[FoundFile], *, splits_are_given: bool, splits_are_in_names: bool) -> list[Folder]:
    """Groups files by their folder, their extension and any part of their names that gives the split."""

    def place(file: FoundFile) -> tuple[str, tuple[str, str, str], str, tuple[str, ...], str | None]:
        path = file.relative
        extension = path[-len(file.extension) - 1 :] * path.lower().endswith(f".{file.extension}")
        marks = split_marks(file.stem) if splits_are_in_names else None
        return path[: path.rfind("/") + 1], marks or ("", "", ""), extension, file.folders, file.split

    folders = []
    for (path, (opening, word, closing), extension, names, split), files in grouped(found, place).items():
        start, end = len(path + opening), len(closing + extension)
        stems = {file.relative[start : len(file.relative) - end]: file for file in files}
        opening, ending = (escape(text).replace(word or _GAP, "{split}", 1) for text in (opening, closing + extension))
        if _GUID.search(next(iter(stems))):
            without_guids = {_GUID.sub("", stem): file for stem, file in stems.items()}
            stems, ending = (without_guids, "{*}" + ending) if len(without_guids) == len(stems) else (stems, ending)
        names = tuple(map(printable, names))
        texts, levels, value = _segments(path.split("/")[:-1], names, is_literal=splits_are_given or split is None)
        folders.append(Folder(texts, levels, names, split, word or value, ending, stems, opening))
    return folders


def _segments(
    parts: list[str], names: tuple[str, ...], *, is_literal: bool
) -> tuple[tuple[str, ...], tuple[int, ...], str]:
    """Returns the template of each segment of a path, the places of `names` among them, and the text of the split."""
    texts, levels, value, waiting = list(map(escape, parts)), list[int](), "", list(names)
    for at in reversed(range(len(parts))):
        before, word, after = waiting[-1].partition(SPLIT_WORD) if waiting else ("/", "", "")
        if parts[at] == before or (word and parts[at].startswith(before) and parts[at].endswith(after)):
            levels.insert(0, at)
            waiting.pop()
            if word:
                texts[at] = f"{escape(before)}{{split}}{escape(after)}"
                value = parts[at][len(before) : len(parts[at]) - len(after)]
        elif not is_literal and value in ("", parts[at]):
            texts[at], value = "{split}", parts[at]
    return tuple(texts), tuple(levels), value


class Affixes(NamedTuple):
    """What stands before and after the id in the stems of a family."""

    prefix: str = ""
    suffix: str = ""

    def id_in(self, stem: str) -> str | None:
        fits = stem.startswith(self.prefix) and stem[len(self.prefix) :].endswith(self.suffix)
        return stem[len(self.prefix) : len(stem) - len(self.suffix)] if fits else None


@dataclasses.dataclass(eq=False)
class Family:
    """Files that share a folder's name (`branch`), a word in their own names, or an extension."""

    folders: list[Folder]
    branch: tuple[str, ...] = ()
    word: str = ""
    inner: str = ""  # The word with its separators, if it stands in the middle of the names.

    @functools.cached_property
    def count(self) -> int:
        return sum(len(folder.files) for folder in self.folders)

    @property
    def markers(self) -> list[str]:
        """The names that set the family apart."""
        return [name for text in (*self.branch, self.word) if (name := text.replace(SPLIT_WORD, "").strip("_-. "))]

    @property
    def files(self) -> Iterator[FoundFile]:
        """Yields the files, those of the training split first."""
        return (
            file for folder in sorted(self.folders, key=lambda f: f.split != TRAIN) for file in folder.files.values()
        )

    @functools.cached_property
    def splits(self) -> list[str | None]:
        """The family's splits, with the training split first."""
        return sorted({folder.split for folder in self.folders}, key=lambda split: (split != TRAIN, split or ""))

    def within(self, split: str | None) -> list[Folder]:
        """Returns the folders that may go with another family's of this split. No split goes with every one."""
        return [folder for folder in self.folders if split is None or folder.split in (split, None)]

    def common_affixes(self, split: str | None) -> list[Affixes]:
        """Returns each way to take whole words or numbers that all its stems share off their ends, the least first."""
        stems = [stem.replace(self.inner or _GAP, _GAP) for folder in self.within(split) for stem in folder.files]
        prefixes, suffixes = _common_starts(stems), [text[::-1] for text in _common_starts([s[::-1] for s in stems])]
        options = (Affixes(*pair) for pair in itertools.product(prefixes, suffixes))
        fitting = (option for option in options if option.id_in(stems[0]) is not None)
        return sorted(fitting, key=lambda option: len(option.prefix + option.suffix))


def _common_starts(stems: list[str]) -> list[str]:
    """Returns each run of whole words and numbers that all the stems begin with, with the separator that follows it."""
    first, last = min(stems), max(stems)  # What these two share, all do.
    starts = itertools.accumulate(_TOKEN.findall(first.partition(_GAP)[0]))
    common = [
        text for text in starts if last.startswith(text) and not (text[-1] + last[len(text) :][:1] + "x")[:2].isdigit()
    ]
    return ["", *(text for text in common if not any(text + separator in common for separator in "_-. "))]


class Alignment(NamedTuple):
    """How the stems of a family give those of the reference, and some of the files that go together that way."""

    affixes: Affixes
    reference: Affixes
    pairs: list[tuple[FoundFile, FoundFile]]  # The family's file comes first.
    share: float  # Of the family's files, those that have a counterpart.


def align(family: Family, reference: Family, split: str | None, fixed: Affixes | None = None) -> Alignment | None:
    """Finds the least that must come off both families' stems for most of the smaller one's to agree."""
    own, others = family.within(split), grouped(reference.within(split), lambda folder: folder.key)
    if not own or not others:
        return None
    sampled = sampled_stems(own, SAMPLED_NAMES // 10)
    reachable = min(1, sum(len(folder.files) for group in others.values() for folder in group) / count_files(own))
    options = itertools.product(family.common_affixes(split), [fixed] if fixed else reference.common_affixes(split))
    for affixes, theirs in sorted(options, key=lambda pair: len("".join([*pair[0], *pair[1]]))):
        pairs = []
        for folder, stem in sampled:
            text = affixes.id_in(stem.replace(family.inner or _GAP, _GAP)) or ""
            wanted = theirs.prefix + text.replace(_GAP, reference.inner) + theirs.suffix
            # An empty id pairs files only by their folders, or where both are the only files of one folder.
            is_named = any(map(str.isalnum, text)) or (not text and len(others) > 1) or not (text or reference.branch)
            if is_named and (other := next((f for f in others.get(folder.key, ()) if wanted in f.files), None)):
                pairs.append((folder.files[stem], other.files[wanted]))
        if pairs and len(pairs) >= reachable * len(sampled) / 2:
            return Alignment(affixes, theirs, pairs, len(pairs) / len(sampled))
    return None


def count_files(folders: Iterable[Folder]) -> int:
    return sum(len(folder.files) for folder in folders)


def sampled_stems(folders: Sequence[Folder], count: int) -> list[tuple[Folder, str]]:
    """Draws stems at random, but the same ones each time. An even stride could meet the same channel every time."""
    draw = random.Random(0)
    chosen = folders if len(folders) <= count else draw.sample(folders, count)
    each = -(-count // len(chosen))
    return [(f, stem) for f in chosen for stem in (f.files if len(f.files) <= each else draw.sample([*f.files], each))]
