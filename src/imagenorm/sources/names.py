"""Interprets the names that people give to folders, files, columns and arrays."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from imagenorm.config import IMAGE, MASK, TARGET
from imagenorm.config.templates import SPLIT_NAMES
from imagenorm.errors import ImagenormError

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")

LABEL_NAMES = ("label", "class", "category", "classname", "labelname", "target", "labels", "targets", "y")
LABEL_COLUMNS = tuple(name for name in LABEL_NAMES if name != "y")  # In a table, that is often a coordinate.
_FEATURES = {
    **dict.fromkeys(["image", "images", "img", "imgs", "input", "inputs", "jpegimages"], IMAGE),
    **dict.fromkeys(["target", "targets", "output", "outputs", "gt"], TARGET),
    **dict.fromkeys(["mask", "masks", "annotations", "segmentation", "segmentations", "segmentationclass"], MASK),
}
_MASK_IF_PIXELS = ("label", "labels", "seg")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")
_NNU_NET = re.compile(r"(images|labels|)T([rs])")
_COLOURS = ("red", "green", "blue", "yellow", "nir", "swir")
_CHANNEL = re.compile(  # A numbered band or wavelength, a colour, a polarisation, a stain or an MRI sequence.
    rf"(?<![a-z0-9])((w|b|ch|band|channel)\d{{1,3}}a?|ch\d+[a-z]\w+|{'|'.join(_COLOURS)}|[vh]{{2}}|dapi|gfp|cy\d|"
    r"flair|t1(ce|c|n|gd|w)?|t2[wf]?|adc|dwi)(?![a-z0-9])",
    re.IGNORECASE,
)
_SPLIT_IN_STEM = re.compile(
    rf"(?<![^_\-. ])((?i:{'|'.join(SPLIT_NAMES)})(?:[A-Z]|\d{{4}}(?=[_\-. ]))?)(?:[_\-. ]|$|(?=\d))"
)
SPLIT_WORD = "\0"  # Stands for the word that names a split, in a folder's name that says more, such as train_masks.


def name_key(name: str) -> str:
    """Returns a name without the case, spaces and dashes that people vary, for comparing it with others."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFC", name)).lower()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Returns the column as the data spells it. Case, spaces, dashes and underscores count only to break a tie."""
    matches = [column for column in columns if name_key(column) == name_key(name)]
    if name not in matches and len(matches) > 1:
        raise ImagenormError(f"{name!r} may mean any of the columns {matches}. Spell it exactly as the data does.")
    return name if name in matches else next(iter(matches), None)


def feature_for(name: str) -> str | None:
    """Returns the feature that a column or an array of this name holds."""
    return _FEATURES.get(name.lower())


def role_of(name: str) -> str | None:
    """Returns the feature that a name stands for, where it is known to hold pixels."""
    return feature_for(name) or (MASK if name.lower() in _MASK_IF_PIXELS else None)


def split_in(name: str) -> tuple[str | None, str]:
    """Returns the split that a name speaks of, and its other words: "seg_train2" gives train and "seg"."""
    if short := _NNU_NET.fullmatch(name):
        return SPLIT_NAMES["train" if short[2] == "r" else "test"], short[1]
    words = [re.sub(r"(?<=.)set$|(?<=^train)val$", "", word.lower()) for word in _WORD.findall(name)]
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
    others = [old for old, word in zip(_WORD.findall(name), words, strict=True) if word not in SPLIT_NAMES]
    return split, "_".join(word for word in others if word.lower() not in ("set", "split")) if split else name


def without_split_word(name: str) -> str:
    """Returns a name with `SPLIT_WORD` in place of the word that names its split, or of all of it if none does."""
    words = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
    marked, count = re.subn(
        rf"(?<=^images)T[rs]$|(?<=^labels)T[rs]$|(?i:(trainval|{words})(set)?)", SPLIT_WORD, name, count=1
    )
    return marked if count else SPLIT_WORD


def split_marks(stem: str) -> tuple[str, str, str] | None:
    """Finds a split's word in a file's name. Returns the name's start up to the id, the word, and the name's end.

    Either the start or the end holds the word and its separator, and the other is empty.
    """
    match = _SPLIT_IN_STEM.search(stem)
    if match is None or match[0] == stem or split_in(match[1])[0] is None:
        return None
    return (stem[: match.end()], match[1], "") if match.end() < len(stem) else ("", match[1], stem[match.start() - 1 :])


def channel_in(name: str) -> str | None:
    """Returns the word of a name that is usual for a channel, if it has one."""
    match = _CHANNEL.search(name)
    return match and match[0]


def channel_order(name: str) -> tuple[int, list[str]]:
    """Returns a key that sorts colours and times as is usual, and other names by their numbers."""
    numbered = [part.zfill(8) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]
    usual = ("pre", "before", *_COLOURS)
    return usual.index(name.lower()) if name.lower() in usual else len(usual), numbered


def common_start(lists: Sequence[Sequence[str]]) -> list[str]:
    """Returns the names that all the lists begin with."""
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))
    return [column[0] for column in columns]


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Returns the items by their key, in the order in which they came."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def some(names: Iterable[str], most: int = 3) -> str:
    """Lists the first few names for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def question(where: str, problem: str, options: Iterable[tuple[str, list[str]]]) -> ImagenormError:
    """Returns the error that offers several readings, each as a reason and its config lines."""
    blocks = ("\n".join([f"# {reason}.", *lines]) for reason, lines in options)
    return ImagenormError("\n\n".join([f"{where}: {problem}. Paste the right reading into a config:", *blocks]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
