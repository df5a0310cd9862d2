"""Runs the pipeline on this machine, a step at a time, and publishes its results."""

import dataclasses
import logging
import os
import shutil
import time
from typing import Any

import filelock
from ml_metadata.proto import metadata_store_pb2
from tfx.orchestration import metadata
from tfx.orchestration.local.local_dag_runner import LocalDagRunner

from imagenorm import files
from imagenorm.config import Config
from imagenorm.core import storage
from imagenorm.errors import ImagenormError
from imagenorm.export.description import Description
from imagenorm.files import tree
from imagenorm.gc_freeze import ignoring_old_objects
from imagenorm.report.page import report_on
from imagenorm.resolve import TrainingData
from imagenorm.targets.scorecard import Scorecard
from imagenorm.tfx import beam_options, internals, outputs
from imagenorm.tfx.components import drop_check
from imagenorm.tfx.components.example_gen.component import ImageExampleGen, hand_over
from imagenorm.tfx.pipeline import HANDOVER, local_pipeline, read_metrics

_log = logging.getLogger("imagenorm")


@dataclasses.dataclass(frozen=True)
class Result:
    """What a run made, for the command line to print."""

    out: str
    statistics: storage.StatisticsFile
    description: Description
    metrics: dict[str, float]
    scores: Scorecard
    model: str | None  # None if it was held back.
    stamps: dict[str, str]  # The `tree.digest_of_stamps` of each output, before another run could touch it.


def locked(work: str) -> filelock.AcquireReturnProxy:
    """Takes the folder's lock, waiting for any other run, and returns the context that releases it."""
    lock = filelock.FileLock(os.path.join(work, f"{files.OUTPUT_MARKER}.lock"))
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        _log.warning("Waiting for another run in %s to end", work, extra={"transient": True})
        return lock.acquire()


@ignoring_old_objects()
def run(resolved: TrainingData, *, force: bool = False) -> Result:
    """Runs every step under the folder's lock, and publishes the results, unless the model is held back."""
    config = resolved.config
    out = files.absolute(config.out or "")
    work = files.work_folder(out)
    beam_options.check_workers_see(work, config.beam_pipeline_args)
    if work != out:
        _claim_bucket(out, config)
    # The Pusher copies file by file, so it pushes to a hidden folder, and `publish` brings the version in whole.
    pushed = os.path.join(outputs.PIPELINE, "Pusher", ".system", "pushed")
    pipeline = local_pipeline(resolved, pushed, work, force=force)
    with locked(work):
        try:
            for reader in (step for step in pipeline.components if isinstance(step, ImageExampleGen)):
                catalog = resolved.catalog.of_span(reader.exec_properties["span"])
                hand_over(reader, dataclasses.replace(resolved, catalog=catalog), os.path.join(work, HANDOVER))
            artifacts, examples = _run_steps(pipeline)
        finally:
            shutil.rmtree(os.path.join(work, HANDOVER), ignore_errors=True)
        metrics = read_metrics(artifacts["evaluation"].uri)
        statistics, graph = artifacts["statistics"].uri, artifacts["transform_graph"].uri
        model, model_run = artifacts["model"].uri, artifacts["model_run"].uri
        scores = drop_check.compare(
            model, model_run, examples, out, max_drop=config.evaluate.max_drop, batch_size=config.train.batch_size
        )
        is_pushed = artifacts["pushed_model"].custom_properties["pushed"].int_value and not scores.has_dropped
        model = artifacts["pushed_model"].uri if is_pushed else None
        report = report_on(statistics, scores, is_held_back=not is_pushed)
        model = outputs.publish(out, statistics=statistics, graph=graph, model=model, report=report, scores=scores)
        shutil.rmtree(os.path.join(work, pushed), ignore_errors=True)
        paths = [os.path.join(folder, name) for folder in {out, work} for name in outputs.names_in(folder)]
        stamps = {path: tree.digest_of_stamps(path) for path in paths}
    measured = storage.StatisticsFile.load(os.path.join(statistics, storage.FILE_NAME))
    return Result(
        out=out,
        statistics=measured,
        description=Description.load(graph),
        metrics=metrics,
        scores=scores,
        model=model,
        stamps=stamps,
    )


def _claim_bucket(out: str, config: Config) -> None:
    if not beam_options.workers_are_local(config.beam_pipeline_args):
        raise ImagenormError(
            f"{out}: with results in a bucket, the steps hand their files on through this machine's disk, which "
            "remote Beam workers cannot see. Set `out` to a folder that they mount, or compile for Vertex AI."
        )
    if files.real(out) == files.real(config.data):
        raise ImagenormError(f"{out}: is the data folder too. Choose another output folder.")
    outputs.claim_location(out)


def _run_steps(pipeline: Any) -> tuple[dict[str, Any], list[str]]:
    """Runs and logs each step. Returns the artifacts by channel name, and the folder of each span's examples."""
    steps, artifacts = internals.single_steps(pipeline), {}
    examples: dict[str, None] = {}
    for number, (name, step) in enumerate(steps, 1):
        started = time.monotonic()
        LocalDagRunner().run_with_ir(step)
        with metadata.Metadata(pipeline.metadata_connection_config) as connection:
            store = connection.store
            execution = max(store.get_executions(), key=lambda execution: execution.id)
            for event in store.get_events_by_execution_ids([execution.id]):
                if event.type == metadata_store_pb2.Event.OUTPUT:
                    (artifacts[event.path.steps[0].key],) = store.get_artifacts_by_id([event.artifact_id])
        examples[artifacts["examples"].uri] = None
        is_cached = execution.last_known_state == metadata_store_pb2.Execution.CACHED
        title, duration = f"[{number}/{len(steps)}] {name}", f"{time.monotonic() - started:.1f} s"
        _log.info("%s: %s", title, "cached" if is_cached else duration, extra={"step": title})
    return artifacts, list(examples)
