"""Divides files into families by a folder or a word in their names. It reads no pixels."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from imagenorm.config.templates import escape
from imagenorm.sources.examples import TRAIN
from imagenorm.sources.families import SAMPLED_NAMES, Family, Folder, align, count_files, sampled_stems
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import channel_in, grouped, role_of

_MOST_BRANCHES = 16  # A level with more folders holds classes or cases.
_MOST_WORDS = 256
# Where in a name a family's word may stand: last, first, or before one or two more words.
_WORD_PLACES = [
    re.compile(pattern.replace("~", r"[_\-. ]").replace("W", r"[^_\-. ]+"))
    for pattern in ("(.*~|)(W)()", r"()([A-Za-z]+\d?(?=~)|[A-Za-z]+)(.+)", "(.+~)(W)(~W)", "(.+~)(W)(~W~W)")
]
_NUMBER = re.compile(r"(?<![^_\-. ])\d+(?![^_\-. ])")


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
    if 1.5 * sum(map(len, stems.values())) <= count_files(folders):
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
