"""Decides whether a result may be written where the user asked, before any work is done."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imagenorm import files
from imagenorm.errors import ImagenormError

_SAMPLE_BYTES = 1 << 16


class Kind(NamedTuple):
    """A kind of result file, and how to recognise an earlier one."""

    title: str
    suffixes: tuple[str, ...]
    signature: bytes  # A regular expression that matches within the first or the last 64 KiB.
    is_text: bool = True

    def is_at(self, path: str) -> bool:
        """Tells whether the file at this path is a result of this kind."""
        return (
            files.is_file(path)
            and not files.is_device(path)
            and re.search(self.signature, files.peek(path, _SAMPLE_BYTES)) is not None
        )


REPORT = Kind("a report", (".html", ".htm"), rb"<title>imagenorm report</title>")


@contextlib.contextmanager
def reserved(
    path: files.PathLike, kind: Kind, *, inputs: Iterable[str] = (), is_default: bool = False
) -> Iterator[None]:
    """Checks a destination, and stops the block if it goes on to read the file that is to be replaced."""
    is_foreign = check(os.fspath(path), kind, inputs=inputs, is_default=is_default)
    with files.forbidding_reads(path, with_folder=is_foreign):
        yield


def check(path: str, kind: Kind, *, inputs: Iterable[str] = (), is_default: bool = False) -> bool:
    """Raises unless a result may be written to `path`, and returns whether that replaces someone else's file.

    An earlier result of the same kind may be replaced. Another file may be only if the user named it, it lies
    outside the `inputs`, and both its name and its content suit the kind.
    """
    inputs = list(inputs)
    if files.is_folder(path):
        raise ImagenormError(f"{path}: is a folder. Give the name of a file for {kind.title}.")
    if files.is_device(path) or not files.is_file(path):
        return False
    if any(files.identity(source) == files.identity(path) for source in inputs):
        raise files.read_and_written(path)
    if not files.stamp(path).size or kind.is_at(path):
        return False
    suffix = os.path.splitext(files.real(path))[1].lower()
    is_unsuited = suffix not in (*kind.suffixes, "") or (kind.is_text and b"\0" in files.peek(path, 512))
    if is_default or is_unsuited or any(files.is_within(path, source) for source in inputs):
        raise ImagenormError(
            f"{path}: exists, and is not {kind.title} that imagenorm wrote, so it is kept. Move it, or choose "
            "another name for the output."
        )
    return True


def claim_folder(folder: str, kind: str, *, inputs: Iterable[str] = ()) -> None:
    """Makes a folder for one kind of result, with a marker that keeps its files from being listed as data."""
    for source in inputs:
        if files.is_within(folder, source) or files.is_within(source, folder):
            raise ImagenormError(f"{folder}: overlaps the input {source}. Name a new folder outside it.")
    path = os.path.join(folder, files.RESULT_MARKERS[kind])
    if files.exists(path):
        return
    if files.exists(folder) and (not files.is_folder(folder) or files.list_kinds(folder)):
        raise ImagenormError(f"{folder}: holds files that imagenorm did not write. Name a new folder for the {kind}.")
    files.write(path, "imagenorm writes its results to this folder, and may replace its files.\n")
