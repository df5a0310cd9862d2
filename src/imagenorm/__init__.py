"""Measure an image data set once, exactly; apply the same normalization in training and in serving."""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

__version__ = "0.3.0"

# Names load on first use, so that importing the package does not import TensorFlow.
_HOMES = {
    "Image": "core.options",
    "Normalize": "steps.normalize",
    "Chain": "steps.chain",
    "ImagenormError": "errors",
    "ImagenormWarning": "errors",
    "Statistics": "core.statistics",
    "decode": "graph.decode",
    "per_example": "graph.reduce",
    "random_rotate": "graph.rotate",
    "rotate": "graph.rotate",
    "statistics": "data.statistics",
    "Masked": "core.masked",
    "fit": "data.fit",
    "dataset": "data.dataset",
    "pretrained": "config.recipes.reading",
    "Normalizer": "data.normalizer",
    "load": "data.normalizer_files",
    "export_model": "export.saved_model",
    "preprocessor": "export.preprocessor",
    "ImageStatistics": "tfx.components.artifacts",
}
__all__ = [
    "Chain", "Image", "ImagenormError", "ImagenormWarning", "Masked", "Normalize", "Normalizer", "Statistics",
    "dataset", "decode", "export_model", "fit", "load", "per_example", "preprocessor", "pretrained",
    "random_rotate", "rotate", "statistics",
]  # fmt: skip

if TYPE_CHECKING:
    from imagenorm import steps as steps
    from imagenorm import transform as transform
    from imagenorm.config.recipes.reading import pretrained
    from imagenorm.core.masked import Masked
    from imagenorm.core.options import Image
    from imagenorm.core.statistics import Statistics
    from imagenorm.data.dataset import dataset
    from imagenorm.data.fit import fit
    from imagenorm.data.normalizer import Normalizer
    from imagenorm.data.normalizer_files import load
    from imagenorm.data.statistics import statistics
    from imagenorm.errors import ImagenormError, ImagenormWarning
    from imagenorm.export.preprocessor import preprocessor
    from imagenorm.export.saved_model import export_model
    from imagenorm.graph.decode import decode
    from imagenorm.graph.reduce import per_example
    from imagenorm.graph.rotate import random_rotate, rotate
    from imagenorm.steps.chain import Chain
    from imagenorm.steps.normalize import Normalize


def __getattr__(name: str) -> Any:
    if name in ("steps", "transform", "tfx"):
        return importlib.import_module(f"imagenorm.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'imagenorm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"imagenorm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "steps", "transform", "__version__"]


# Keras loads only layers that are registered, and `import imagenorm` should be enough for ours.
wrapt.register_post_import_hook(lambda _: importlib.import_module("imagenorm.data.layer"), "keras")
