"""The served graph's preprocessing in NumPy. Nothing here imports TensorFlow."""

import dataclasses
import functools
import io
import itertools
import os
from typing import Any

import numpy as np
import PIL.Image

from imagenorm import files
from imagenorm.config import IMAGE
from imagenorm.core import layout as layouts
from imagenorm.core.masked import Incomplete, Masked, kind_for
from imagenorm.core.namespace import NUMPY
from imagenorm.core.options import Image
from imagenorm.data.arrays import is_array, to_array
from imagenorm.data.fitted_features import FittedFeatures
from imagenorm.errors import ImagenormError
from imagenorm.export.image_steps import ImageSteps
from imagenorm.fitting import applying
from imagenorm.fitting.fitted import Fitted
from imagenorm.formats import arrays, problems, stacks
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.native import NativeReader
from imagenorm.formats.photo_structure import ORIENTATION_TAG
from imagenorm.formats.pixels import Pixels, Unreadable, blaming_the_file
from imagenorm.formats.resampled import resample
from imagenorm.pixels.convert_numpy import upright
from imagenorm.pixels.metadata import exif_orientation
from imagenorm.sources.entries import Entry, read_entry
from imagenorm.sources.examples import Skipped

_PLAIN_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B")


def preprocessor(
    source: Any, *, feature: str | None = None, image: Image | None = None, channels_first: bool = False
) -> "Preprocessor":
    """Returns the served graph's preprocessing as a NumPy function, which pickles and needs no TensorFlow.

    Args:
        source: A run's output folder, an exported model, a saved normalizer or a `Normalizer`; or a pretrained
            recipe, as `pretrained` takes or returns it.
        feature: Which of several images to prepare.
        image: How to decode and resize, for a normalizer that was fitted on arrays.
        channels_first: Whether to put the channels first, as PyTorch's models take them.

    Returns:
        A function from a path, a file's bytes, a Pillow image or an array to one float32 array.

    Raises:
        ImagenormError: If `source` holds no preprocessing, or a `preprocessing_fn` does more than decode and normalize.

    Example:
        >>> prepare = preprocessor(imagenorm.fit(images), image=Image(size=8), channels_first=True)
        >>> prepare("cat.jpg").shape
        (3, 8, 8)
    """
    if isinstance(source, FittedFeatures):
        steps = ImageSteps.of_normalizer(source, feature)
    else:
        steps = (
            ImageSteps.of_recipe(*source) if isinstance(source, tuple) else ImageSteps.find(os.fspath(source), feature)
        )
    if steps.origin and image:
        raise ImagenormError(f"{source}: records how its images are decoded. Leave image out.")
    if steps.origin:  # A file is a whole image, of which the graph may see only pieces.
        image = steps.origin.description.wholes.get(steps.origin.key)
    return Preprocessor(steps.served(), image or steps.image, channels_first)


@dataclasses.dataclass(frozen=True, repr=False)
class Preprocessor:
    """Decodes, resizes and normalizes one image at a time. Get one from `imagenorm.preprocessor`."""

    fitted: Fitted
    image: Image | None  # If it is None, arrays are taken as they are.
    channels_first: bool = False

    def __post_init__(self) -> None:
        if self.image:
            self.image.check_has_size()

    def __reduce__(self) -> Any:
        return Preprocessor, (self.fitted, self.image, self.channels_first)

    def __repr__(self) -> str:
        return f"Preprocessor({self.image!r}, {self.fitted.feature.spec!r})"

    def __call__(self, value: Any, /, **columns: Any) -> np.ndarray:
        """Returns a model's input, without a batch axis. With `by="site"`, also pass the image's `site=`."""
        result = self.normalize(self.decode(value), **columns)
        axis = layouts.channel_axis(self.fitted.feature.layout)
        return np.ascontiguousarray(np.moveaxis(result, axis, 0) if self.channels_first and axis else result)

    def decode(self, value: Any) -> Masked:
        """Returns an image's resized pixels in their stored units, and the mask of those that count."""
        is_path = isinstance(value, str | os.PathLike)
        if self.image is None and not (is_path or isinstance(value, bytes | PIL.Image.Image)):
            return Masked.of(to_array(value))
        try:
            decoded = self._read(self._as_stored(value))
        except Unreadable as problem:
            raise ImagenormError(f"{os.fspath(value) if is_path else 'An image cannot be read'}: {problem}.") from None
        return (kind_for(self._reader.image) or Masked)(*decoded)

    def normalize(self, decoded: Masked, /, **columns: Any) -> np.ndarray:
        """Runs the steps on what `decode` gave."""
        feature = self.fitted.feature
        if set(columns) != {str(path[-1]) for path in [feature.by] if path}:
            wanted = f"each image's group, as {feature.by[-1]}=..." if feature.by else "the image alone."
            raise ImagenormError(f"{feature.name}: got {', '.join(columns) or 'only an image'}. Pass {wanted}")
        self.fitted.check_units(decoded.pixels.dtype.name)
        is_masked = feature.masked or (self.image is None and isinstance(decoded, Incomplete))
        inputs = {feature.path: decoded if is_masked else decoded.pixels}
        for name in columns.values():
            inputs[feature.by or ()] = np.array(stacks.label_text(name))
        with np.errstate(all="ignore"):
            results, _ = applying.run(NUMPY, feature.steps, inputs, self.fitted.constants_of)
        return layouts.to_pairs(NUMPY, results[feature.path], feature.layout)

    @functools.cached_property
    def _reader(self) -> NativeReader:
        statistics = self.fitted.statistics
        channels = statistics.count.size if statistics and statistics.per == "channel" else None
        return NativeReader(self.image or Image(channels=channels).replace(dtype=statistics and statistics.dtype))

    def _as_stored(self, value: Any) -> bytes | Pixels:
        """Returns the bytes of a photograph, or the pixels of anything else."""
        image = self._reader.image
        if isinstance(value, bytes):
            return stacks.only_image(value, image)
        if isinstance(value, PIL.Image.Image):
            return _from_pillow(value, image)
        if is_array(Masked.of(value).pixels):
            pixels, mask = Masked.of(to_array(value))
            arrays.check_dtype(pixels.dtype)
            if not pixels.size:
                raise Unreadable(f"an array of shape {pixels.shape} has no pixels")
            return Pixels(arrays.native(pixels), "NPY", mask=mask)
        if not isinstance(value, str | os.PathLike):
            raise Unreadable(f"it is a {type(value).__name__}; give a path, bytes, a Pillow image or an array")
        if not files.is_file(path := os.fspath(value)):
            raise Unreadable("there is no such file")
        item, *others = itertools.islice(read_entry(Entry(path, None, None, {IMAGE: path}), {IMAGE: image}), 2)
        if isinstance(item, Skipped) or others:
            raise Unreadable(item.reason if isinstance(item, Skipped) else "it holds several images; pass each alone")
        return item.values[IMAGE]

    def _read(self, stored: bytes | Pixels) -> Masked:
        image = self._reader.image
        if image.spacing:
            stored = resample({IMAGE: stored}, {IMAGE: image})[IMAGE]
        try:
            return self._reader.read_closely(stored)
        except NeedsGraph:  # A GIF or an animated WebP, whose first frame Pillow decodes alike.
            assert isinstance(stored, bytes)
            if not stored.startswith((b"GIF", b"RIFF")):
                raise Unreadable(
                    f"{problems.DAMAGED}, or of a kind that only the graph reads; pass its pixels"
                ) from None
        with blaming_the_file("PIL"):
            frame = _from_pillow(PIL.Image.open(io.BytesIO(stored)), image)
        if stored.startswith(b"GIF") and frame.shape[-1] == 4:  # In the graph, its transparent pixels are black.
            frame = frame.replace(array=frame.array[..., :3] * (frame.array[..., 3:] > 0))
        return self._reader.read_closely(frame)


def _from_pillow(picture: PIL.Image.Image, image: Image) -> Pixels:
    """Returns the upright pixels of a Pillow image, with its alpha."""
    has_alpha = picture.has_transparency_data and not picture.mode.startswith("I")
    is_plain = (picture.mode in _PLAIN_MODES and not has_alpha) or (image.indices and picture.mode in ("P", "L"))
    array = np.atleast_3d(np.asarray(picture if is_plain else picture.convert("RGBA" if has_alpha else "RGB")))
    orientation = exif_orientation(picture.getexif().get(ORIENTATION_TAG)) if image.exif else 1
    return Pixels(upright(arrays.native(array), orientation), "Pillow", layout="HWC")
