"""Finds masks that lie among lone images under names that pair with none of theirs, by a word in their paths."""

import collections
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagenorm.sources.evidence import Sample
from imagenorm.sources.families import SAMPLED_NAMES, ClassLevels, Folder, sampled_stems
from imagenorm.sources.judging import FEW_IDS, HINTS_AT_MASKS, SAMPLES, Look
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import grouped

_SAMPLED_CLASSES = 20
_MOST_WORDS = 12  # Each costs the decoding of a file.
_LEAST_SHARE = 0.1  # Of the files. A rarer word counts only if it speaks of masks.
_WORD = re.compile(r"[_\-. ]?[^\W\d_]+(?=([_\-. ]?))")  # With the separators on both sides.
_HEX_LETTERS = re.compile(r"[a-fA-F]+")


class UnpairedMasks(NamedTuple):
    """One of the masks, one of the images, and the templates that match the masks."""

    mask: FoundFile
    image: FoundFile
    templates: list[str]


def find(folders: list[Folder], levels: ClassLevels, look: Look) -> UnpairedMasks | None:
    """Looks for a word that sets masks apart from the pictures of the same class.

    A word of a whole class does not count, since a class may well hold drawings in black and white.
    """
    classes = list(_sampled_classes(folders, levels))
    files_with: dict[str, list[FoundFile]] = collections.defaultdict(list)
    for words_by_file in classes:
        shared = set.intersection(*(words for _, words in words_by_file))
        for file, words in words_by_file:
            for template in sorted(words - shared):
                files_with[template].append(file)
    least = max(2, _LEAST_SHARE * sum(map(len, classes)))
    likely = [text for text, files in files_with.items() if len(files) >= (2 if HINTS_AT_MASKS.search(text) else least)]
    likely.sort(key=lambda text: (not HINTS_AT_MASKS.search(text), -len(files_with[text]), -len(text)))

    templates, masks = [], set[str]()
    for text in likely[:_MOST_WORDS]:
        files = [file for file in files_with[text] if file.path not in masks]
        is_named = bool(HINTS_AT_MASKS.search(text))
        if files and all(_is_mask(look([file])[0], is_named) for file in _spread(files)):
            templates.append(text)
            masks.update(file.path for file in files)
    with_masks = (group for group in classes if any(file.path in masks for file, _ in group))
    others = _spread([file for group in with_masks for file, _ in group if file.path not in masks])
    pictures = [file for file, sample in zip(others, look(others), strict=True) if sample and not _is_flat(sample)]
    return UnpairedMasks(files_with[templates[0]][0], pictures[0], templates) if pictures else None


def _is_mask(sample: Sample | None, is_named: bool) -> bool:
    """Tells whether pixels are a mask's. Unless its name says so, only ids count, since handwriting is flat too."""
    if sample is None:
        return False
    if is_named:
        return _is_flat(sample) or sample.is_two_tone
    return _is_flat(sample) and (sample.holds_ids or len(sample.levels) <= FEW_IDS)


def _is_flat(sample: Sample) -> bool:
    """Tells whether an image consists of patches of a few values."""
    return sample.has_few_levels and sample.is_patchy


def _spread(files: list[FoundFile]) -> list[FoundFile]:
    return random.Random(0).sample(files, min(SAMPLES, len(files)))


def _sampled_classes(folders: list[Folder], levels: ClassLevels) -> Iterator[list[tuple[FoundFile, set[str]]]]:
    """Yields some files of each of some classes, each with a template for every word in its path."""

    def class_of(folder: Folder) -> tuple[str | None, tuple[str, ...]]:
        level = levels[folder.split]
        return folder.split, () if level is None else folder.names[level : level + 1]

    classes = list(grouped(folders, class_of).values())
    chosen = random.Random(0).sample(classes, min(_SAMPLED_CLASSES, len(classes)))
    for group in chosen:
        files = (folder.files[stem] for folder, stem in sampled_stems(group, SAMPLED_NAMES // len(chosen)))
        yield [(file, set(_word_templates(file.relative))) for file in files]


def _word_templates(path: str) -> Iterator[str]:
    """Yields for each word of a path the template of the paths that have it at that height, between like separators."""
    for height, segment in enumerate(reversed(path.split("/"))):
        for match in _WORD.finditer(segment):
            word = match[0] + match[1]
            if not _HEX_LETTERS.fullmatch(word):  # Such a run between digits is part of a hash.
                before, after = "{*}" * (match.start() > 0), "{*}" * (match.end(1) < len(segment))
                yield "{**}/" + before + word + after + "/{*}" * height
