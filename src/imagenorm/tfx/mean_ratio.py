"""The Evaluator's metric for figures that are ratios of sums, such as IoU and F1. Its path is in compiled pipelines."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow_model_analysis as tfma

from imagenorm.tasks.protocol import mean_ratio


class MeanRatio(tfma.metrics.Metric):
    """The mean over parts of a ratio of sums, for a signature that gives each example's numerators and denominators."""

    def __init__(self, name: str = "mean_ratio") -> None:
        super().__init__(_computations, name=name)


def _computations(name: str) -> list[Any]:
    key = tfma.metrics.MetricKey(name=name)
    return [tfma.metrics.MetricComputation(keys=[key], preprocessors=None, combiner=_SumRatios(key))]


class _SumRatios(beam.CombineFn):
    def __init__(self, key: Any) -> None:
        self._key = key

    def create_accumulator(self) -> Any:
        return 0.0

    def add_input(self, accumulator: Any, element: Any) -> Any:
        return accumulator + np.reshape(element.predictions, (-1, 2))

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return sum(accumulators)

    def extract_output(self, accumulator: Any) -> dict[Any, float]:
        return {self._key: mean_ratio(accumulator)}
