"""The tf.Transform entry point: `normalize` for a `preprocessing_fn`, and the Beam transform beneath it."""

import importlib.util

if importlib.util.find_spec("tensorflow_transform") is None:
    raise ImportError("tf.Transform is not installed; it has no wheels for Linux on Arm. Use imagenorm.fit there.")

from imagenorm.transform.combine import ComputeStatistics
from imagenorm.transform.mapper import normalize

__all__ = ["ComputeStatistics", "normalize"]
