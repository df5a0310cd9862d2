"""The arrays that readers return, and the error that they raise for a file that cannot be used."""

import contextlib
import dataclasses
import functools
import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from imagenorm.core.masked import Masked
from imagenorm.errors import ImagenormError
from imagenorm.pixels.grids import Grid

Window = tuple[slice, ...]  # One slice for each axis of an array.
_UNPACKERS = ("zipfile", "tarfile", "gzip", "bz2", "lzma")  # A stream of any format may come out of these.


class Unreadable(Exception):
    """The error for one example that cannot be used. Its message says why."""


@contextlib.contextmanager
def blaming_the_file(*libraries: str, quote: bool = True) -> Iterator[None]:
    """Turns an error that one of these packages raises, or a failure to read or to allocate, into `Unreadable`.

    Any other error is a bug, and passes. Decoders refuse bytes with errors of every type, so an error is judged by
    where it was raised, and our own code must check what it takes from a file. Without `quote`, the library's message
    is withheld.
    """
    try:
        yield
    except (Unreadable, ImagenormError):
        raise
    except MemoryError:
        raise Unreadable("it does not fit in memory") from None
    except Exception as error:
        if _raisers(error).isdisjoint(libraries + _UNPACKERS):
            if isinstance(error, OSError):
                raise Unreadable(reason_for(error)) from None
            raise
        cause = type(error).__name__ + (f": {error}" if quote else "")
        problem = "stored in a way that is not read" if isinstance(error, NotImplementedError) else "cut off or damaged"
        raise Unreadable(f"it is {problem} ({cause})") from None


def reason_for(error: Unreadable | OSError) -> str:
    """Returns the reason why a file is skipped: its content, or the system's failure to read it."""
    return f"it cannot be read ({error.strerror or error})" if isinstance(error, OSError) else str(error)


def _raisers(error: Exception) -> set[str]:
    """Returns the packages that an error came through before it first reached our code."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # A frame of Cython's may have no globals, but its function's name starts with the module.
    packages = (frame.f_globals.get("__name__", frame.f_code.co_name).partition(".")[0] for frame in reversed(frames))
    return set(itertools.takewhile(lambda package: package != "imagenorm", packages))


class Placement(Protocol):
    """What a file says about its place in the world, kept so that a result can be written at the same place."""

    @property
    def suffix(self) -> str:
        """The extension of the files that `write` makes."""

    def places(self, sides: dict[str, int]) -> bool:
        """Tells whether it places an image whose axes have these lengths."""

    def write(self, path: str, result: Masked, layout: str, dtype: np.dtype) -> None:
        """Writes an array whose axes are named by `layout`, rounded to `dtype`."""


@dataclasses.dataclass(eq=False, repr=False)
class Pixels:
    """An image that was not stored in a format that the graph decodes."""

    array: np.ndarray
    format: str
    nodata: float | None = None  # The file's own fill value.
    mask: np.ndarray | None = None  # True where pixels count. It has the array's axes, with all its channels or one.
    layout: str | None = None  # The array's axes, if the file names them. Otherwise they are as the `Image` declares.
    notes: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Text for the user.
    physical: bool = False  # Whether the values have units, so that they mean the same in any dtype.
    grid: Grid | None = None  # Where the voxels lie, if the file says so. In a window, those of the whole image.
    placement: Placement | None = None

    def __post_init__(self) -> None:
        self.shape, self.dtype, self.has_mask = self.array.shape, self.array.dtype, self.mask is not None

    @property
    def sides(self) -> dict[str, int]:
        """The length of each axis by its letter, or nothing if the axes are unnamed."""
        return dict(zip(self.layout, self.shape, strict=True)) if self.layout else {}

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape, dtype=object)) * self.dtype.itemsize

    @property
    def kind(self) -> tuple[Any, ...]:
        """A hashable key that is equal for images that differ only in their pixel values."""
        return self.format, self.shape, self.dtype, self.layout, self.nodata, self.has_mask, *self.notes.items()

    def replace(self, **changes: Any) -> "Pixels":
        return Pixels(**{name: getattr(self, name) for name in Pixels.__dataclass_fields__} | changes)

    def window(self, parts: Mapping[str, slice]) -> Window:
        """Returns the window that takes these parts of the named axes, and the whole of the others."""
        return tuple(parts.get(axis, slice(0, side)) for axis, side in self.sides.items())

    def windows(self) -> contextlib.AbstractContextManager[Callable[[Window], "Pixels"]]:
        """Returns a context manager that gives a function for reading one window of the image."""
        return contextlib.nullcontext(self._cut)

    def _cut(self, window: Window) -> "Pixels":
        if self.mask is None:
            return self.replace(array=self.array[window])
        within = tuple(part if side > 1 else slice(None) for part, side in zip(window, self.mask.shape, strict=True))
        return self.replace(array=self.array[window], mask=self.mask[within])


class LargePixels(Pixels):
    """Pixels that stay in their file until they are asked for: whole as `array`, or in parts through `tiles.split`.

    `tile` is the shape of the parts that are cheapest to read.
    """

    def __init__(
        self,
        template: Pixels,
        shape: tuple[int, ...],
        tile: tuple[int, ...],
        reopen: Callable[[], contextlib.AbstractContextManager[Callable[[Window], Pixels]]],
    ) -> None:
        vars(self).update(vars(template), shape=shape)
        self.tile, self._reopen = tile, reopen

    def windows(self) -> contextlib.AbstractContextManager[Callable[[Window], Pixels]]:
        return self._reopen()

    @functools.cached_property
    def _whole(self) -> Pixels:
        with self.windows() as read:
            return read(tuple(slice(0, side) for side in self.shape))

    @property
    def array(self) -> np.ndarray:  # type: ignore[override]
        return self._whole.array

    @property
    def mask(self) -> np.ndarray | None:  # type: ignore[override]
        return self._whole.mask if self.has_mask else None
