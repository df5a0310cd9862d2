"""Divides files into families by a folder or a word in their names, and finds the families whose names run parallel.

A family may be a class, a feature or a channel. This module reads only names; `inference` decides by the pixels.
"""

import collections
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
from imagenorm.sources.names import SPLIT_WORD, channel_in, grouped, role_of, split_marks

ClassLevels = Mapping[str | None, int | None]  # For each split, the place in a folder's `names` that gives the class.
_MOST_BRANCHES = 16  # A level with more folders holds classes or cases.
_MOST_WORDS = 256
SAMPLED_NAMES = 400
_GAP = "\0"  # Stands for a family's word in the middle of a name.
# Where in a name a family's word may stand: last, first, or before one or two more words.
_WORD_PLACES = [
    re.compile(pattern.replace("~", r"[_\-. ]").replace("W", r"[^_\-. ]+"))
    for pattern in ("(.*~|)(W)()", r"()([A-Za-z]+\d?(?=~)|[A-Za-z]+)(.+)", "(.+~)(W)(~W)", "(.+~)(W)(~W~W)")
]
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_NUMBER = re.compile(r"(?<![^_\-. ])\d+(?![^_\-. ])")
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
    reachable = min(1, sum(len(folder.files) for group in others.values() for folder in group) / _count(own))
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


def _count(folders: Iterable[Folder]) -> int:
    return sum(len(folder.files) for folder in folders)


def sampled_stems(folders: Sequence[Folder], count: int) -> list[tuple[Folder, str]]:
    """Draws stems at random, but the same ones each time. An even stride could meet the same channel every time."""
    draw = random.Random(0)
    chosen = folders if len(folders) <= count else draw.sample(folders, count)
    each = -(-count // len(chosen))
    return [(f, stem) for f in chosen for stem in (f.files if len(f.files) <= each else draw.sample([*f.files], each))]


def candidates(folders: list[Folder]) -> Iterator[list[Family]]:
    """Yields each way to divide the files into a few families, the likelier ways first."""
    everywhere = [folder._replace(key_levels=tuple(range(len(folder.names)))) for folder in folders]
    by_word = list(_by_word(everywhere))
    leading = [folder for folder in folders if folder.split == TRAIN] or folders

    def reaches_every_folder(families: list[Family]) -> bool:
        marked = {(f.split, f.names) for family in families if family.word for f in family.folders}
        return sum((folder.split, folder.names) in marked for folder in leading) >= 0.9 * len(leading)

    yield from filter(reaches_every_folder, by_word)
    for level in range(max(len(folder.names) for folder in folders)):
        branches = branches_at(folders, level)
        if len(branches) <= _MOST_BRANCHES and len(branches) + any(len(f.names) <= level for f in folders) > 1:
            above = [folder for folder in everywhere if len(folder.names) <= level]
            families = [family for branch in branches for family in _by_subfolder(branch)]
            yield _with_words(families) + ([Family(above)] if above else [])
    yield from itertools.filterfalse(reaches_every_folder, by_word)


def branches_at(folders: list[Folder], level: int) -> list[Family]:
    """Returns a family for each name at a level. The folders that several of them have tell the examples apart."""
    deep = [folder for folder in folders if len(folder.names) > level]
    has_cases = level and len({folder.names[level - 1] for folder in deep}) > 2  # Two are more likely splits.
    if has_cases and all(_repeats_its_parent(folder, level) for folder in deep):
        deep = [_without_parents_name(folder, level) for folder in deep]
    is_numbered = _share_their_numbers({folder.names[level] for folder in deep})
    groups = grouped(deep, lambda folder: _without_number(folder.names[level]) if is_numbered else folder.names[level])
    above = [folder for folder in folders if len(folder.names) <= level]  # Images may lie beside their masks' folder.
    sides = [*groups.values(), *filter(None, [above])]
    if not 1 < len(sides) <= 4 * _MOST_BRANCHES:
        return [Family(group, (name,)) for name, group in groups.items()]
    branches_with = collections.Counter(
        name for side in sides for name in {n for f in side for at, n in enumerate(f.names) if at != level}
    )

    def keyed(folder: Folder) -> Folder:
        levels = tuple(
            at for at, name in enumerate(folder.names) if (is_numbered if at == level else branches_with[name] > 1)
        )
        if is_numbered:
            names = (*folder.names[:level], _NUMBER.findall(folder.names[level])[0], *folder.names[level + 1 :])
            folder = folder.with_texts({level: _NUMBER.sub("{number}", folder.texts[folder.levels[level]], 1)})
            folder = folder._replace(names=names)
        return folder._replace(key_levels=levels)

    return [Family(list(map(keyed, group)), (name,)) for name, group in groups.items()]


def in_folders_of(branch: Family, family: Family) -> Family:
    """Returns the part of a family that lies in the folders of a branch, with the branch's templates for them."""

    def path(folder: Folder) -> str:
        return next(iter(folder.files.values())).relative.rpartition("/")[0]

    by_path = {path(folder): folder for folder in branch.folders}
    inside = (folder for folder in family.folders if path(folder) in by_path)
    return dataclasses.replace(
        family, folders=[by_path[path(f)]._replace(files=f.files, ending=f.ending) for f in inside]
    )


def _repeats_its_parent(folder: Folder, level: int) -> bool:
    """Tells whether the name at a level is that of the folder above, with any further word: case7/case7_lesion."""
    parent, name = folder.names[level - 1 : level + 1]
    return name.startswith(parent) and not name[len(parent) :][:1].strip("_-. ")


def _without_parents_name(folder: Folder, level: int) -> Folder:
    """Returns the folder with only the further word as its name at a level, so that all cases have the same there."""
    parent, name = folder.names[level - 1 : level + 1]
    text = folder.texts[folder.levels[level]].replace(escape(parent), "{*}", 1)
    names = (*folder.names[:level], name[len(parent) + 1 :], *folder.names[level + 1 :])
    return folder.with_texts({level: text})._replace(names=names)


def _share_their_numbers(names: set[str]) -> bool:
    """Tells whether names run like 01, 01_GT, 02, 02_GT: the number is the example's, and the rest the family's."""
    groups = grouped(names, _without_number).values()
    numberings = {frozenset(match and match[0] for match in map(_NUMBER.search, group)) for group in groups}
    return len(groups) > 1 and len(numberings) == 1 and len(numberings.pop()) > 1


def _without_number(name: str) -> str:
    return _NUMBER.sub("#", name, count=1)


def _by_subfolder(branch: Family) -> list[Family]:
    """Divides a branch by the subfolders that it alone has, if they run parallel, as left/ and right/ would."""

    def own_levels(folder: Folder) -> list[int]:
        below = next((at + 1 for at, name in enumerate(folder.names) if name == branch.branch[0]), 0)
        return [at for at in range(below, len(folder.names)) if at not in folder.key_levels]

    groups = grouped(branch.folders, lambda folder: tuple(folder.names[at] for at in own_levels(folder)))
    families = [Family(group, (*branch.branch, *names)) for names, group in groups.items()]
    if len(families) == 1 or (len(families) <= _MOST_BRANCHES and align(families[1], families[0], None)):
        return families
    return [Family([f.with_texts(dict.fromkeys(own_levels(f), "{*}")) for f in branch.folders], branch.branch)]


def _with_words(branches: list[Family]) -> list[Family]:
    """Divides each branch by a word in its names, unless all have that word, which then belongs to the example."""
    divided = list(map(by_own_word, branches))
    if len(branches) > 1 and set.intersection(*({family.word for family in group} - {""} for group in divided)):
        return branches
    return [family for group in divided for family in group]


def by_own_word(family: Family) -> list[Family]:
    """Divides a family by a word in its names that does not count slices or frames, if it has one."""
    parts = next(itertools.filterfalse(are_counted, _by_word(family.folders)), None)
    return [dataclasses.replace(part, branch=family.branch) for part in parts] if parts else [family]


def are_counted(families: Sequence[Family]) -> bool:
    """Tells words that count slices or frames, such as t001 and t002, from those of kinds and channels."""
    words = [family.word for family in families]
    are_channels = all(word.isdigit() or channel_in(word) for word in words)
    return all(words) and len({word.rstrip("0123456789") for word in words}) == 1 and not are_channels


def _by_word(folders: list[Folder]) -> Iterator[list[Family]]:
    """Yields each division by a word that alone tells files of one folder apart, and then one by their extension."""
    stems: dict[tuple[object, ...], set[str]] = collections.defaultdict(set)
    for folder in folders:
        stems[folder.split, folder.split_value, folder.names, folder.texts].update(folder.files)
    sampled = [
        (stems[f.split, f.split_value, f.names, f.texts], f, stem) for f, stem in sampled_stems(folders, SAMPLED_NAMES)
    ]
    divisions = [(place, words) for place in _WORD_PLACES if (words := _family_words(sampled, place))]
    for place, words in sorted(divisions, key=lambda item: not any(role_of(w) or channel_in(w) for w in item[1])):
        families = _divided(folders, place, words)
        if len(families) > 1 and not (len(families) > _MOST_BRANCHES and are_counted(families)):
            yield families
    if 1.5 * sum(map(len, stems.values())) <= _count(folders):
        yield [Family(group, word=ending) for ending, group in grouped(folders, lambda folder: folder.ending).items()]


def _family_words(sampled: list[tuple[set[str], Folder, str]], place: re.Pattern[str]) -> set[str]:
    """Returns the words at this place of a name by which a file differs from another in its folder."""
    matches = ((beside, folder, place.fullmatch(stem)) for beside, folder, stem in sampled)
    cuts = [(beside, folder, cut[1], cut[2], cut[3]) for beside, folder, cut in matches if cut]
    cuts = [cut for cut in cuts if not cut[3].isdigit() or _numbers_channels(cut[1], *cut[2:])]
    counts = collections.Counter(word for *_, word, _ in cuts)
    words = [word for word, count in counts.most_common(_MOST_WORDS) if count > 1 or len(counts) <= 2 * _MOST_BRANCHES]
    beside_bare, beside_other = collections.Counter[str](), collections.Counter[str]()
    for beside, folder, before, word, after in cuts:
        # A word by itself, such as w1.png, is more likely an example's name, unless it recurs or names a raster's band.
        is_kind = role_of(word) or channel_in(word) or not word[-1].isdigit()
        recurs = counts[word] > 1 or role_of(word) or not folder.ending.endswith((".png", ".jpg"))
        may_mark = before or after or (is_kind and recurs)
        if (before[:-1] + after if before else after[1:]) in beside:
            beside_bare[word] += 1
        elif word in words and may_mark and any(before + other + after in beside for other in words if other != word):
            beside_other[word] += 1
    related = beside_bare + beside_other
    is_named = any(role_of(word) or channel_in(word) or word.isdigit() for word in related)
    if beside_bare.total() + related.total() < len(sampled) / 2:
        related = collections.Counter(
            {word: count for word, count in beside_bare.items() if count > 1 or role_of(word)}
        )
    return {word for word, count in related.items() if count > 1 or is_named or word in beside_bare}


def _numbers_channels(folder: Folder, before: str, word: str, after: str) -> bool:
    """Tells whether a number is a channel's, as nnU-Net writes them. Other numbers count examples, slices or frames."""
    is_nnu_net = folder.ending.startswith(".nii") or any(
        "images{split}" in text or "imagesT" in text for text in folder.texts
    )
    is_first = f"{before}0000" in folder.files and f"{before}0009" not in folder.files
    return bool(is_nnu_net and is_first and re.fullmatch(r"000\d", word) and not after)


def _divided(folders: list[Folder], place: re.Pattern[str], words: set[str]) -> list[Family]:
    families: dict[tuple[str, str], list[Folder]] = collections.defaultdict(list)
    cuts = [{stem: cut for stem in f.files if (cut := place.fullmatch(stem)) and cut[2] in words} for f in folders]
    bases = {
        cut[1][:-1] for own in cuts for cut in own.values() if not cut[3]
    }  # Of a_mask, a is no marked file itself.
    for folder, own in zip(folders, cuts, strict=True):
        parts: dict[tuple[str, str], dict[str, FoundFile]] = collections.defaultdict(dict)
        for stem, file in folder.files.items():
            before, word, after = own[stem].groups() if stem in own and stem not in bases else ("", "", "")
            parts[word, before[-1] + word + after[0] if before and after else ""][stem] = file
        for key, files in parts.items():
            families[key].append(folder._replace(files=files))
    return [Family(group, (), word, inner) for (word, inner), group in families.items()]


def by_endings(folders: list[Folder], endings: Iterable[str]) -> list[Family]:
    """Returns a family for each of these ends of a name, in any letter case, and for each role that a name ends in."""
    choices = "|".join(re.escape(ending) for ending in sorted(endings, key=len, reverse=True))
    place = re.compile(rf"(.*?[_\-. ]|)((?i:{choices})|[^_\-. ]+)()")
    last_words = {cut[2] for folder in folders for stem in folder.files if (cut := place.fullmatch(stem))}
    words = {word for word in last_words if role_of(word) or re.fullmatch(choices, word, re.IGNORECASE)}
    return _divided([folder._replace(key_levels=tuple(range(len(folder.names)))) for folder in folders], place, words)
