"""The cacheable tf.Transform analyzer, which fits a step and puts its constants into the graph."""

import dataclasses
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from imagenorm.core import layout as layouts
from imagenorm.core import storage
from imagenorm.core.masked import Masked
from imagenorm.core.namespace import NUMPY
from imagenorm.errors import ImagenormError
from imagenorm.fitting import totals
from imagenorm.fitting.applying import GroupTable
from imagenorm.fitting.fitted import FittedStep
from imagenorm.fitting.plan import Measurement, StepPlan
from imagenorm.graph import tracing
from imagenorm.steps.protocol import Constants
from imagenorm.transform.combine import AnalyzerStage, MeasureBundles, MergeTotals


class AnalyzerTotal(NamedTuple):
    """An analyzer's statistics, recorded while the Beam pipeline is built so that a component can store them too."""

    key: str
    total: beam.PCollection  # One element, for `storage.from_bytes`.


class _BytesCoder(tft.experimental.PTransformAnalyzerCacheCoder):
    def encode_cache(self, cache: bytes) -> bytes:
        return cache

    def decode_cache(self, encoded_cache: bytes) -> bytes:
        return encoded_cache

    def __repr__(self) -> str:
        return "BytesCoder"


class _Fit(AnalyzerStage):
    def __init__(self, measurement: Measurement, step: StepPlan, key: str) -> None:
        super().__init__(measurement)
        self._step, self._key = step, key

    def expand(self, total: beam.PCollection) -> beam.PCollection:
        tracing.record(AnalyzerTotal(self._key, total))
        return total | beam.Map(_fit_and_pack, self._step)


def _fit_and_pack(total: bytes, step: StepPlan) -> np.ndarray:
    """Fits the constants and packs them into one array, since a cacheable analyzer has exactly one output.

    Its rows are their real and their imaginary parts. With groups, it holds strings instead: the bytes of the
    numbers, and then the groups' names.
    """
    if not total:
        raise ImagenormError(f"{step.name}: the split to analyse is empty. Check the data and its splits.")
    fitted = FittedStep.of(step, [storage.from_bytes(total)])

    def pack(constants: Constants) -> np.ndarray:
        flat = np.concatenate([[0], *map(np.ravel, constants.values())])  # An output cannot be empty.
        return np.stack([flat.real, flat.imag]).astype("<f8")

    if step.by is None:
        return pack(fitted.constants)
    numbers = np.stack([pack(group) for group in (*fitted.groups.values(), fitted.constants)])
    return np.array([numbers.tobytes(), *(name.encode() for name in fitted.groups)], object)


def analyze(
    step: StepPlan, measurement: Measurement, values: Masked, groups: tf.Tensor | None
) -> tuple[Constants | GroupTable, tf.Tensor, str]:
    """Fits a step to `values`. Returns its constants, the analyzer's output, and the key of the recorded statistics."""
    cells: Any = layouts.cell_shape(tuple(values.pixels.shape), measurement.settings.layout, step.spec.per)
    if None in cells:
        raise ImagenormError(
            f"{step.name}: shape {values.pixels.shape} leaves the shape of the statistics open. "
            "Give decode a size, or use tf.ensure_shape."
        )
    blank = totals.BlankTotals(cells, "complex128" if values.pixels.dtype.is_complex else "float64")
    examples = {name: np.asarray(constant) for name, constant in totals.fit(NUMPY, step.spec, blank).items()}
    sizes = [1, *(example.size for example in examples.values())]
    shape, rows = [2, sum(sizes)], [] if groups is None else [-1]
    measurement = dataclasses.replace(measurement, mask=None, complex_pairs=False)  # The graph has applied both.
    with tf.compat.v1.name_scope(None, "imagenorm") as key:
        stages = MeasureBundles(measurement), MergeTotals(measurement), _Fit(measurement, step, key), _BytesCoder()
        (packed,) = tft.experimental.ptransform_analyzer(
            [part for part in (*values, groups) if part is not None],
            tft.experimental.CacheablePTransformAnalyzer(*stages),
            [tf.float64 if groups is None else tf.string],
            [shape if groups is None else [None]],
        )
        numbers = packed if groups is None else tf.reshape(tf.io.decode_raw(packed[0], tf.float64), [-1, *shape])
        constants = {}
        for (name, example), part in zip(examples.items(), tf.split(numbers, sizes, -1)[1:], strict=True):
            real, imaginary = tf.unstack(part, axis=-2)
            flat = tf.complex(real, imaginary) if np.iscomplexobj(example) else real
            constants[name] = tf.reshape(flat, [*rows, *example.shape])
    return constants if groups is None else GroupTable(packed[1:], constants), packed, key
