"""Statistics as a Beam transform: each bundle keeps one running total, and the totals merge in a tree."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms.window import GlobalWindows

from imagenorm.core import kernel, storage
from imagenorm.core.accumulator import named
from imagenorm.core.masked import Masked
from imagenorm.core.spec import Per
from imagenorm.core.statistics import Statistics
from imagenorm.fitting.plan import FeaturePlan, Measurement
from imagenorm.measure.engine import Engine
from imagenorm.steps.normalize import Normalize

_FANOUT = 16


class StatisticsCoder(beam.coders.Coder):
    """A Beam coder for `Statistics`. It encodes None, the total of no data, as empty bytes."""

    def encode(self, value: Statistics | None) -> bytes:
        return b"" if value is None else storage.to_bytes(value)

    def decode(self, encoded: bytes) -> Statistics | None:
        return storage.from_bytes(encoded) if encoded else None


class _MeasureBundle(beam.DoFn):
    """Measures a bundle whose elements hold the pixels, then the mask if there is one, then group names with `by`."""

    def __init__(self, measurement: Measurement) -> None:
        self._measurement = measurement

    def start_bundle(self) -> None:
        self._engine = Engine([self._measurement])  # A retried bundle starts from nothing.

    def process(self, element: Any) -> None:
        parts = list(map(np.asarray, element if isinstance(element, tuple) else (element,)))
        groups = {self._measurement.by: parts.pop()} if self._measurement.by else {}
        self._engine.add({self._measurement.source: Masked(*parts), **groups})

    def finish_bundle(self) -> Iterator[Any]:
        for total in self.__dict__.pop("_engine").finish().values():
            yield GlobalWindows.windowed_value(storage.to_bytes(total))


class _Merge(beam.CombineFn):
    def __init__(self, measurement: Measurement) -> None:
        self._name, self._settings = measurement.name, measurement.settings

    def create_accumulator(self) -> None:
        return None

    def add_input(self, accumulator: Statistics | None, element: bytes) -> Statistics | None:
        return self.merge_accumulators([accumulator, StatisticsCoder().decode(element)])

    def merge_accumulators(self, accumulators: Iterable[Statistics | None]) -> Statistics | None:
        total = None
        with named(self._name):
            for part in filter(None, accumulators):
                total = kernel.accumulate(total, part, self._settings)
        return total

    def extract_output(self, accumulator: Statistics | None) -> bytes:
        return StatisticsCoder().encode(accumulator)

    def get_accumulator_coder(self) -> StatisticsCoder:
        return StatisticsCoder()


class AnalyzerStage(beam.PTransform):
    """A stage of the analyzer. tf.Transform keys its cache by a stage's repr, so that holds the options and no more."""

    VERSION = 2  # Raise it when the same pixels would give other totals.

    def __init__(self, measurement: Measurement) -> None:
        super().__init__()
        self.measurement = measurement

    def default_label(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.VERSION}, {self.measurement.settings}, {bool(self.measurement.by)})"

    __str__ = __repr__


class MeasureBundles(AnalyzerStage):
    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | beam.ParDo(_MeasureBundle(self.measurement)).with_output_types(bytes)


class MergeTotals(AnalyzerStage):
    """Merges the bundles' totals into one. With no data it gives empty bytes or, without `or_empty`, no element."""

    def __init__(self, measurement: Measurement, *, or_empty: bool = True) -> None:
        super().__init__(measurement)
        self._or_empty = or_empty

    def expand(self, totals: beam.PCollection) -> beam.PCollection:
        # Beam's own `with_fanout` needs tagged outputs, which the Dask runner would count twice.
        merge = _Merge(self.measurement)
        branches = totals | beam.Map(lambda total: (zlib.crc32(total) % _FANOUT, total)) | beam.CombinePerKey(merge)
        return branches | beam.Values() | beam.CombineGlobally(merge).with_defaults(self._or_empty)


class ComputeStatistics(beam.PTransform):
    """A Beam transform from arrays, or (pixels, mask) pairs, to one `Statistics`; to nothing, if there were none.

    Args:
        per: One statistic for each "channel", for each "pixel", or one that is "global".
        layout: The trailing axes of each array. Axes before them are batch axes.
        nodata: A value that marks missing pixels.

    Raises:
        ImagenormError: If an option is unknown, or the arrays differ in their channels.

    Example:
        >>> step = "Measure" >> ComputeStatistics(layout="CHW")
    """

    def __init__(self, *, per: Per = "channel", layout: str = "HWC", nodata: float | None = None) -> None:
        super().__init__()
        spec = Normalize(per=per, layout=layout, nodata=nodata)
        self._measurement = FeaturePlan.lone((), spec, spec.layout or "").steps[0].first_pass()

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        total = batches | MeasureBundles(self._measurement) | MergeTotals(self._measurement, or_empty=False)
        return total | beam.Map(storage.from_bytes)
