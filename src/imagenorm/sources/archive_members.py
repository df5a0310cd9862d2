"""Lists the files inside a zip or tar archive once, and then reads them in place."""

import contextlib
import functools
import io
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from imagenorm import files
from imagenorm.config.loading import limit
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats import problems, stacks
from imagenorm.formats.pixels import Unreadable, blaming_the_file
from imagenorm.sources.names import grouped

_FREE_BYTES = 256 << 20  # What any archive may expand to.
_MOST_MEMBER_BYTES = 2 << 30
_SIDECAR_BYTES = 64 << 10


class Member(NamedTuple):
    archive: str
    name: str
    offset: int
    size: int
    problem: str | None = None

    @property
    def path(self) -> str:
        return f"{self.archive}/{self.name}"


def is_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


def is_seekable(path: str) -> bool:
    """Tells whether members can be read in any order. A compressed tar can only be read from its start."""
    return path.lower().endswith((".zip", ".tar"))


def members(path: str) -> Iterator[tuple[Member, bytes | None]]:
    """Yields each member, with its content if it is a tar's small sidecar. Limits are checked before inflating."""
    ratio, stored, expanded = limit("IMAGENORM_MAX_EXPANSION", 200), files.stamp(path).size, 0
    try:
        with files.open_binary(path, buffered=not is_seekable(path)) as stream, blaming_the_file():
            for member, content in _zip_members(path, stream) if is_zip(path) else _tar_members(path, stream):
                expanded += member.size
                if expanded > max(_FREE_BYTES, ratio * stored):
                    raise ImagenormError(
                        f"{path}: expands to over {ratio} times its size. If that is right, raise the environment "
                        "variable IMAGENORM_MAX_EXPANSION."
                    )
                if member.size > _MOST_MEMBER_BYTES:
                    member = member._replace(problem="it is over 2 GiB, the limit inside an archive; unpack it")
                yield member, content
    except Unreadable as problem:
        raise ImagenormError(f"{path}: {' '.join(str(problem).split())}. Download or pack it again.") from None


def _zip_members(path: str, stream: IO[bytes]) -> Iterator[tuple[Member, bytes | None]]:
    with zipfile.ZipFile(stream) as archive:
        infos = [info for info in archive.infolist() if not info.is_dir()]
    for info in infos:
        problem = "it is encrypted" if info.flag_bits & 1 else None
        yield Member(path, info.filename, info.header_offset, info.file_size, problem), None


def _tar_members(path: str, stream: IO[bytes]) -> Iterator[tuple[Member, bytes | None]]:
    with tarfile.open(fileobj=stream) as archive:
        for info in archive:
            if not info.isdir():
                is_regular = info.isreg() and not info.issparse()
                problem = None if is_regular else "it is a link or a sparse file; pack with tar -h --hard-dereference"
                member = Member(path, info.name, info.offset_data, info.size, problem)
                is_sidecar = info.name.endswith((".cls", ".json")) and info.size <= _SIDECAR_BYTES
                yield member, _read_tar_member(archive, member) if is_sidecar else None
        # tarfile takes a cut between two members, or a damaged header, for the end.
        if _read_tar_member(archive, Member(path, "", archive.offset, tarfile.BLOCKSIZE)).strip(b"\0"):
            raise Unreadable(problems.damaged("a header is wrong"))


def _read_tar_member(archive: tarfile.TarFile, member: Member) -> bytes:
    archive.fileobj.seek(member.offset)
    content = archive.fileobj.read(member.size)
    if len(content) < member.size:
        raise Unreadable(problems.damaged("it ends early"))
    return content


@contextlib.contextmanager
def opener(path: str) -> Iterator[Callable[[Member], IO[bytes]]]:
    """Gives a function that opens a member for its header. A tar's is read whole, as seeking back may be slow."""
    if is_zip(path):
        with files.open_binary(path) as stream, zipfile.ZipFile(stream) as archive:
            yield lambda member: archive.open(member.name)
    else:
        with reader(path) as read:
            yield lambda member: io.BytesIO(read(member, Image()))


@contextlib.contextmanager
def reader(path: str) -> Iterator[Callable[[Member, Image | None], bytes]]:
    """Gives a function that reads a member. In a compressed tar, each step backwards inflates it from the start."""
    with (
        files.open_binary(path) as stream,
        zipfile.ZipFile(stream) if is_zip(path) else tarfile.open(fileobj=stream) as archive,
    ):

        def read_start(member: Member, size: int) -> bytes:
            if isinstance(archive, tarfile.TarFile):
                return _read_tar_member(archive, member._replace(size=min(size, member.size)))
            with archive.open(member.name) as inner:
                return inner.read(size)  # Without a size, all is inflated, whatever the archive declares.

        @blaming_the_file()
        def read(member: Member, image: Image | None) -> bytes:
            if image is not None:
                stacks.check_length(member.size, functools.partial(read_start, member), image)
            return read_start(member, member.size + 1)  # Reading to the end compares a zip's checksum.

        yield read


def contents(wanted: Iterable[Member]) -> dict[str, bytes]:
    """Reads members that are no images, in one sweep of each archive. A damaged or a huge one counts as empty."""
    stored = {}
    for archive, inside in grouped(wanted, lambda member: member.archive).items():
        with reader(archive) as read:
            for member in sorted(inside, key=lambda member: member.offset):
                stored[member.path] = b""
                with contextlib.suppress(Unreadable):
                    stored[member.path] = b"" if member.problem or member.size > _FREE_BYTES else read(member, None)
    return stored
