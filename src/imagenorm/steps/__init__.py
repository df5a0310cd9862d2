"""The steps of a normalization. Each holds its options, and its arithmetic for NumPy and TensorFlow alike."""

from imagenorm.steps.channels import Magnitude, NormalizedDifference, Window
from imagenorm.steps.landmarks import Landmarks
from imagenorm.steps.logarithms import Decibels, Log
from imagenorm.steps.macenko import Macenko
from imagenorm.steps.reinhard import Reinhard

__all__ = ["Decibels", "Landmarks", "Log", "Macenko", "Magnitude", "NormalizedDifference", "Reinhard", "Window"]
