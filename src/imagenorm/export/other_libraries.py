"""Writes a normalization for another library, in that library's units and format."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imagenorm import extras
from imagenorm.config.recipes.steps import PILLOW_FILTERS
from imagenorm.core import layout as layouts
from imagenorm.core import storage
from imagenorm.core.options import ORIENTATION, Image, spacing_text
from imagenorm.export.exported_normalization import MODEL_NAME, Exported
from imagenorm.files import destinations

_KERAS_SMALLEST_SCALE = 1e-7
_log = logging.getLogger("imagenorm")


def _torchvision(source: Exported) -> str:
    """Returns the arguments of `transforms.Normalize` as JSON, and logs the steps that must come before it."""
    mean, std = source.mean_and_std()
    units = "as floats, in their own units"
    if source.white > 1:
        units = f"divided by {source.white}, as ToDtype(torch.float32, scale=True) gives"
    _log.info("Use transforms.Normalize(**json.load(file)) on pixels %s.", units)
    image = source.image
    # Without antialiasing, PyTorch's cubic is another than TensorFlow's.
    has_other_cubic = image and image.skips_antialiasing and image.interpolation == "bicubic"
    if image and image.size and _has_standard_resizing(image) and not has_other_cubic:
        kernel = f"InterpolationMode.{image.interpolation.upper().replace('NEAREST', 'NEAREST_EXACT')}"
        kernel += ", antialias=False" if image.skips_antialiasing else ""
        steps = f"Resize({image.size}, {kernel})"
        if image.crop_ratio:
            steps = f"Resize({image.size_before_crop[0]}, {kernel}) and CenterCrop({image.size[0]})"
        _log.info("Before that, use %s.", steps)
        if image.skips_antialiasing:
            _log.warning("Resize tensors, not Pillow images, for which that library ignores antialias=False.")
        _note_rounding(image, "even")
    else:
        _note_resizing(image)
    return storage.to_text({"mean": mean, "std": std})


def _huggingface(source: Exported) -> str:
    """Returns the text of a preprocessor_config.json, which also resizes if transformers can do that alike."""
    mean, std = source.mean_and_std()
    if len(mean) not in (1, 3):
        raise source.refusal(f"{len(mean)} channels")
    config = {
        "image_processor_type": "ViTImageProcessor",
        "do_convert_rgb": len(mean) == 3 and source.dtype == "uint8",
        "do_resize": False,
        "do_rescale": True,
        "rescale_factor": 1 / source.white,
        "do_normalize": True,
        "image_mean": mean if len(mean) > 1 else mean[0],
        "image_std": std if len(std) > 1 else std[0],
    }
    image = source.image
    converts = config["do_convert_rgb"]
    if image and image.alpha != ("white" if converts else "drop"):
        behaviour = "puts transparent images on white" if converts else "does not apply alpha"
        _log.warning('That library %s. Do what alpha="%s" does first.', behaviour, image.alpha)
    is_as_pillow = image and source.dtype == "uint8" and not image.skips_antialiasing
    if not (image and image.size and _has_standard_resizing(image) and is_as_pillow):
        _note_resizing(image)
        return storage.to_text(config)
    size = dict(zip(("height", "width"), image.size, strict=True))
    config |= {"do_resize": True, "size": size, "resample": PILLOW_FILTERS[image.interpolation]}
    if image.crop_ratio:
        config |= {
            "image_processor_type": "BitImageProcessor",
            "size": {"shortest_edge": image.size_before_crop[0]},
            "do_center_crop": True,
            "crop_size": size,
        }
    _log.warning("Images of another size are resized by that library, whose pixels can differ by a level or two.")
    _note_rounding(image, "down")
    return storage.to_text(config)


def _has_standard_resizing(image: Image) -> bool:
    """Tells whether torchvision and transformers can resize in the way that `image` asks."""
    return len(set(image.size or ())) == 1 if image.crop_ratio else image.resize == "stretch"


def _note_rounding(image: Image, theirs: str) -> None:
    if image.crop_ratio and image.crop_rounding != theirs:
        _log.warning('That library\'s crop can lie one pixel aside. With crop_rounding="%s" it would not.', theirs)


def _note_resampling(image: Image | None) -> None:
    if image and image.spacing:
        step = f"turn volumes to {ORIENTATION}, and resample them to {spacing_text(image.spacing)}"
        _log.warning("This file only normalizes. Before it, %s, with %s interpolation.", step, image.interpolation)


def _note_resizing(image: Image | None) -> None:
    _note_resampling(image)
    if not (image and image.size):
        return
    size = "x".join(map(str, image.size))
    step = f'resize to {size} (resize="{image.resize}")'
    if image.crop_ratio:
        step = f"resize to cover {'x'.join(map(str, image.size_before_crop))}, and take the centre {size} (crop_ratio)"
    kernel = f"{image.interpolation} interpolation{' and antialias=False' if image.skips_antialiasing else ''}"
    _log.warning("This file only normalizes. Before it, %s, with %s.", step, kernel)


def _keras(source: Exported) -> bytes:
    """Returns the bytes of a .keras model that holds one stock `Normalization` layer."""
    import keras

    offset, scale = source.offset_and_scale()
    if np.any(scale < _KERAS_SMALLEST_SCALE):
        raise source.refusal(f"a scale below {_KERAS_SMALLEST_SCALE}")
    axis: Any = layouts.channel_axis(source.fitted.feature.layout) if offset.ndim else None
    if source.spec.per == "pixel":
        axis = list(range(1, offset.ndim + 1)) or None
    layer = keras.layers.Normalization(axis, mean=offset.tolist(), variance=(scale**2).tolist())
    _note_resizing(source.image)
    with tempfile.TemporaryDirectory() as folder:
        keras.Sequential([keras.Input(source.shape()), layer], name=MODEL_NAME).save(Path(folder, "model.keras"))
        return Path(folder, "model.keras").read_bytes()


def _tflite(source: Exported) -> bytes:
    from imagenorm.export.runtimes import litert

    _note_resampling(source.image)
    return litert.make(source)


def _onnx(source: Exported) -> bytes:
    extras.require("onnx", "Exporting to ONNX, on Python 3.11 or later,")
    from imagenorm.export.runtimes import onnx_model

    _note_resampling(source.image)
    return onnx_model.make(source)


class ExportFormat(NamedTuple):
    make: Callable[[Exported], str | bytes]
    file_name: str
    signature: bytes  # Tells an earlier export from another file of that name.
    is_runtime: bool = False  # Whether it runs all that the served graph does, and can hold a model.

    @property
    def kind(self) -> destinations.Kind:
        suffix = Path(self.file_name).suffix
        return destinations.Kind("an export for this library", (suffix,), self.signature, is_text=suffix == ".json")


EXPORTERS = {
    "torchvision": ExportFormat(_torchvision, "torchvision.json", rb'\A\{\n "mean": \[\n  \S'),
    "keras": ExportFormat(_keras, "normalize.keras", MODEL_NAME.encode()),
    "huggingface": ExportFormat(
        _huggingface, "preprocessor_config.json", rb'\A\{\n "image_processor_type": "\w+",\n "do_convert_rgb"'
    ),
    "tflite": ExportFormat(_tflite, "normalize.tflite", MODEL_NAME.encode(), is_runtime=True),
    "onnx": ExportFormat(_onnx, "normalize.onnx", MODEL_NAME.encode(), is_runtime=True),
}
