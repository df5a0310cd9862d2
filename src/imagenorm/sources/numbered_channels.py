"""Finds a number in the names of single-band files that may count channels, as in C1-cell.tif and C2-cell.tif."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagenorm.config.templates import escape
from imagenorm.sources.evidence import are_on_own_scales, show_one_scene
from imagenorm.sources.families import Folder, sampled_stems
from imagenorm.sources.judging import SAMPLES, Look
from imagenorm.sources.location import FoundFile

_SAMPLED_NAMES = 40
_MOST_CHANNELS = 16  # A number that runs further counts frames or slices.


class NumberedChannels(NamedTuple):
    """The template of the files' stems, the values of its `{channel}`, and the files of one image."""

    stem: str
    channels: tuple[str, ...]
    files: list[FoundFile]


def find(folders: list[Folder], look: Look) -> NumberedChannels | None:
    """Looks for a number that takes the same few values in nearly every name, and whose files look like channels."""
    sampled = sampled_stems(folders, _SAMPLED_NAMES)
    images_by_field = collections.defaultdict(list)
    for folder, stem in sampled:
        for template, mark, files in _runs(folder, stem):
            images_by_field[template, mark, tuple(files)].append(list(files.values()))
    for (template, mark, channels), found in images_by_field.items():
        images = list({files[0].path: files for files in found}.values())[:SAMPLES]
        if len(found) >= 0.9 * len(sampled) and len(images) == SAMPLES and _look_like_channels(images, mark, look):
            return NumberedChannels(template, channels, images[0])
    return None


def _runs(folder: Folder, stem: str) -> Iterator[tuple[str, str, dict[str, FoundFile]]]:
    """Yields for each small number in a stem its template, the word before it, and the files that differ only there."""
    for match in re.finditer("[0-9]+", stem):
        before, after = stem[: match.start()], stem[match.end() :]
        numbers = (f"{number:0{width}}" for number in range(_MOST_CHANNELS + 2) for width in (1, len(match[0])))
        files = {text: folder.files[name] for text in numbers if (name := before + text + after) in folder.files}
        if match[0] in files and len(files) > 1 and max(map(int, files)) <= _MOST_CHANNELS and before + after:
            mark, following = _last_word(before), _last_word(after[::-1])[::-1]
            opening, closing = "{id}" * (before != mark), "{part}" * (after != following)
            yield f"{opening}{escape(mark)}{{channel}}{escape(following)}{closing}", mark, files


def _last_word(text: str) -> str:
    """Returns the letters that a text ends in, or else its last character."""
    return re.sub(r"(?s).*?([^\W\d_]+|.?)\Z", r"\1", text, count=1)


def _look_like_channels(images: list[list[FoundFile]], mark: str, look: Look) -> bool:
    """Tells channels from frames, slices and sites, by the files of a few images and the word before the number."""
    if (first := look(images[0][:1])[0]) is None or first.bands != 1:
        return False
    if mark.lower() == "c":
        return True
    if first.dtype == "uint8":  # Classes and frames are numbered so too.
        return False
    samples = [list(filter(None, look(files))) for files in images]
    if any(len(own) < len(images[0]) for own in samples):
        return False
    is_unexplained = not mark.isalpha()  # Slices and frames show one scene too, but a letter or a word says so.
    by_channel = list(zip(*samples, strict=True))
    return are_on_own_scales(by_channel) or (is_unexplained and show_one_scene([(own[0], own[1]) for own in samples]))
