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
from imagenorm.sources.names import grouped

_SAMPLED_NAMES = 100
_MOST_CHANNELS = 16  # A number with more values counts frames or slices.


class NumberedChannels(NamedTuple):
    """The template of the files' stems, the values of its `{channel}`, and the files of one image."""

    stem: str
    channels: tuple[str, ...]
    files: list[FoundFile]


class _Number(NamedTuple):
    """A number in the stem of a file, and the text on both sides of it."""

    folder: Folder
    before: str
    text: str
    after: str

    @property
    def field(self) -> tuple[str, str]:
        """The template of the stems with a number in this place, and the word or the separator before it."""
        mark, following = _last_word(self.before), _last_word(self.after[::-1])[::-1]
        opening, closing = "{id}" * (self.before != mark), "{part}" * (self.after != following)
        return f"{opening}{escape(mark)}{{channel}}{escape(following)}{closing}", mark

    def file_with(self, text: str) -> FoundFile | None:
        """Returns the file whose name has another number here."""
        return self.folder.files.get(self.before + text + self.after)


def find(folders: list[Folder], look: Look) -> NumberedChannels | None:
    """Looks for a number that takes the same few values in nearly every name, and whose files look like channels."""
    sampled = sampled_stems(folders, _SAMPLED_NAMES)
    numbers = (number for folder, stem in sampled for number in _numbers_in(folder, stem))
    for (template, mark), found in grouped(numbers, lambda number: number.field).items():
        # The sample may miss a value, so small ones are tried too. A longer count of frames then shows as too many.
        widths = {len(number.text) for number in found}
        small = (f"{value:0{width}}" for value in range(_MOST_CHANNELS + 2) for width in widths)
        values = sorted({*small, *(number.text for number in found)}, key=int)
        present = [tuple(filter(number.file_with, values)) for number in found]
        ((channels, count),) = collections.Counter(present).most_common(1)
        if 1 < len(channels) <= _MOST_CHANNELS and count >= 0.9 * len(sampled):
            files = ([*filter(None, map(number.file_with, channels))] for number in found)
            images = list({own[0].path: own for own in files if len(own) == len(channels)}.values())[:SAMPLES]
            if len(images) == SAMPLES and _look_like_channels(images, mark, look):
                return NumberedChannels(template, channels, images[0])
    return None


def _numbers_in(folder: Folder, stem: str) -> Iterator[_Number]:
    """Yields the numbers in a stem, unless it is only a number."""
    for match in re.finditer("[0-9]+", stem) if not stem.isdigit() else ():
        yield _Number(folder, stem[: match.start()], match[0], stem[match.end() :])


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
