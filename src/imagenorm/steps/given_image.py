"""`GivenImage`: an image that is an option of a step, such as a dark frame or a stain's reference."""

import base64
import contextlib
import contextvars
import functools
import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import core_schema

from imagenorm import files
from imagenorm.core.namespace import NUMPY
from imagenorm.errors import ImagenormError

_folder = contextvars.ContextVar("folder", default="")


@contextlib.contextmanager
def relative_to(folder: str) -> Iterator[None]:
    """Looks for the images that options name in this folder, as for those of a config file."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


class GivenImage:
    """An image that was given as an array or a file, and is known by the digest of its pixels.

    The options of a pipeline carry its file or its pixels too. A fitted normalizer keeps only the digest, so that
    it reveals no reference image and needs no file.
    """

    def __init__(self, sha256: str, file: str | None = None, npy: str | None = None) -> None:
        self.sha256, self.file, self._npy = sha256, file, npy

    @classmethod
    def of(cls, value: Any) -> "GivenImage":
        """Takes an array, a Pillow image, a path or the stored form."""
        if isinstance(value, GivenImage):
            return value
        if isinstance(value, Mapping) and "sha256" in value and value.keys() <= {"sha256", "file", "npy"}:
            return cls(**value)
        file = files.absolute(value, _folder.get()) if isinstance(value, str | os.PathLike) else None
        pixels = NUMPY.array(value, order="C") if file is None else _read(file)
        if pixels.dtype.kind not in "iuf" or pixels.ndim < 2 or not pixels.size:
            raise ValueError(f"should be an image of real numbers, or the path of one, but is {value!r:.80}.")
        given = cls(_digest(pixels), file)
        given.pixels = pixels
        return given

    @functools.cached_property
    def pixels(self) -> Any:
        if self._npy:
            return NUMPY.load(io.BytesIO(base64.b64decode(self._npy)), allow_pickle=False)
        if self.file is None:
            raise ImagenormError("a fitted normalizer does not keep the images that it was given. Give them again.")
        if _digest(pixels := _read(self.file)) != self.sha256:
            raise ImagenormError(f"{self.file}: has changed since the pipeline was built. Run or compile it again.")
        return pixels

    def in_layout(self, layout: str) -> Any:
        """Returns the pixels with these axes. A file's have channels last, and an array's may lack that axis."""
        pixels, axis = self.pixels, layout.find("C")
        if self.file and axis < 0 and pixels.shape[-1] == 1:
            pixels = pixels[..., 0]
        elif self.file and pixels.ndim == len(layout):
            pixels = NUMPY.moveaxis(pixels, -1, axis)
        elif axis >= 0 and pixels.ndim == len(layout) - 1:
            pixels = NUMPY.expand_dims(pixels, axis)
        if pixels.ndim != len(layout):
            raise ImagenormError(f'{self!r} does not fit the layout "{layout}". Give one image like those of the data.')
        return pixels

    def stored(self, *, with_source: bool) -> dict[str, str]:
        """Returns the JSON form: the digest and, `with_source`, the file or else the pixels."""
        if with_source and not (self.file or self._npy) and "pixels" in vars(self):
            NUMPY.save(buffer := io.BytesIO(), self.pixels)
            self._npy = base64.b64encode(buffer.getvalue()).decode()
        source = {"file": self.file, "npy": self._npy} if with_source else {}
        return {"sha256": self.sha256} | {key: text for key, text in source.items() if text}

    def __repr__(self) -> str:
        return repr(os.path.basename(self.file)) if self.file else f"<image {self.sha256[:8]}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(serialize, info_arg=True)
        return core_schema.no_info_plain_validator_function(cls.of, serialization=serializer)


def serialize(value: Any, info: Any) -> Any:
    """Returns the JSON form of an option that may be a given image. `Spec.given` says whether with its source."""
    return value.stored(with_source=bool(info.context)) if isinstance(value, GivenImage) else value


def _digest(pixels: Any) -> str:
    return hashlib.sha256(repr((pixels.shape, pixels.dtype.str)).encode() + pixels.tobytes()).hexdigest()


def _read(path: str) -> Any:
    from imagenorm.measure.lone_image import read_lone_image  # On use, since the readers lie above the options.

    return read_lone_image(path)
