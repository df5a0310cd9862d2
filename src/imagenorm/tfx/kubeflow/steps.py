"""Does the work of the steps that are not TFX components. Each returns the numbers for Kubeflow's metrics."""

import os
import tempfile
from typing import Any

import numpy as np

from imagenorm import files
from imagenorm.config import parse_config
from imagenorm.core import storage
from imagenorm.measure import locally, profile
from imagenorm.measure.comparison import by_channel
from imagenorm.measure.source_pass import SourcePass
from imagenorm.report.page import report_on
from imagenorm.resolve import resolve
from imagenorm.targets import scorecard
from imagenorm.targets.scorecard import Scorecard
from imagenorm.tfx import outputs
from imagenorm.tfx.components.example_gen.component import hand_over
from imagenorm.tfx.pipeline import components, example_gen, read_metrics

_SHOWN_CHANNELS = 16


def _report_and_metrics(statistics: str, report: str, page: str | None = None) -> dict[str, float]:
    """Writes the report on a statistics folder to the file `report`, and returns the means and stds as metrics."""
    files.write(report, page or report_on(statistics))
    measured = storage.StatisticsFile.load(os.path.join(statistics, storage.FILE_NAME))
    numbers = {"skipped": float(len(measured.skipped))}
    for name, feature in measured.features.items():
        mean, std, numbers[f"{name}_images"] = by_channel(feature)
        for label, values in (("mean", np.abs(mean) if feature.is_complex else mean), ("std", std)):
            numbers |= {f"{name}_{label}_{i}": value for i, value in enumerate(values[:_SHOWN_CHANNELS])}
    return {name: float(value) for name, value in numbers.items() if np.isfinite(value)}


def publish(
    *,
    statistics: str,
    transform_graph: str,
    evaluation: str,
    pushed_model: str,
    blessing: str,
    report: str,
    output: str | None,
) -> dict[str, float]:
    """Leaves in `output` what `imagenorm run` leaves in its folder."""
    is_pushed = files.exists(os.path.join(pushed_model, "saved_model.pb"))
    scores = Scorecard.load(os.path.join(blessing, scorecard.FILE_NAME))
    page = report_on(statistics, scores, is_held_back=not is_pushed)
    metrics = {name: value for name, value in read_metrics(evaluation).items() if np.isfinite(value)}
    numbers = metrics | _report_and_metrics(statistics, report, page) | {"pushed": float(is_pushed)}
    if output:
        model = pushed_model if is_pushed else None
        outputs.publish(output, statistics=statistics, graph=transform_graph, model=model, report=page, scores=scores)
    return numbers


def measure(data: str, options: str, *, statistics: str, report: str) -> dict[str, float]:
    """Measures a source, as `imagenorm stats` does."""
    resolved = resolve(parse_config(options or "{}", "config", data=data))
    _, measured = locally.measure(resolved.to_measure(), SourcePass(resolved.features, with_details=True))
    measured.statistics_file().save(os.path.join(statistics, storage.FILE_NAME))
    measured.save(os.path.join(statistics, profile.FILE_NAME))
    return _report_and_metrics(statistics, report)


def fit(data: str, options: str, *, transform_graph: str, statistics: str, report: str) -> dict[str, float]:
    """Runs the first two steps of `imagenorm run`, with no orchestrator and no metadata store."""
    resolved = resolve(parse_config(options or "{}", "config", data=data)).for_training()
    destinations = {"transform_graph": transform_graph, "statistics": statistics}
    artifacts: dict[str, list[Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        reader = example_gen(resolved.config, data)
        hand_over(reader, resolved, scratch)
        for component in components(resolved.config, [reader], scratch, cache_dir=None)[:2]:
            for key, channel in component.outputs.items():
                artifacts[key] = [channel.type()]
                artifacts[key][0].uri = destinations.get(key, os.path.join(scratch, key))
                files.make_folder(artifacts[key][0].uri)
            executor = component.executor_spec.executor_class
            executor(executor.Context(beam_pipeline_args=list(resolved.config.beam_pipeline_args))).Do(
                {key: artifacts[key] for key in component.inputs},
                {key: artifacts[key] for key in component.outputs},
                dict(component.exec_properties),
            )
    return _report_and_metrics(statistics, report)
