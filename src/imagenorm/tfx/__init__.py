"""The TFX API: components, and a whole pipeline built from a config."""

from imagenorm import extras
from imagenorm.errors import ImagenormError

try:
    extras.require("tfx")
except ImagenormError as error:
    raise ImportError(str(error)) from None

from imagenorm.config import Config, Feature, load_config
from imagenorm.tfx.components.artifacts import ImageStatistics
from imagenorm.tfx.components.drift_check import ImageDriftCheck
from imagenorm.tfx.components.example_gen.component import ImageExampleGen
from imagenorm.tfx.components.transform.component import ImageTransform
from imagenorm.tfx.pipeline import create_pipeline

__all__ = [
    "Config", "Feature", "ImageDriftCheck", "ImageExampleGen", "ImageStatistics", "ImageTransform",
    "create_pipeline", "load_config",
]  # fmt: skip
