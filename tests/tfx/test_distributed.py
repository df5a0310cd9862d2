"""Several processes give what one gives."""

import glob
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import ROOT, FailsOnce, noise, skip_module_on_arm, strict_json

skip_module_on_arm()

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from imagenorm.core import storage
from imagenorm.tfx import ImageExampleGen, ImageTransform, beam_options
from imagenorm.transform import ComputeStatistics
from tfx_runs import measured, records_read, run_components

IMAGES = noise(60, 8, 8, 3, dtype=np.uint16)
# Beam's own job service, which has no option for more than one worker.
JOB_SERVICE = """
import threading
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

class Job(local_job_service.BeamJob):
    def _invoke_runner(self):
        runner = FnApiRunner(provision_info=self._provision_info)
        runner._num_workers = 2
        return runner.run_via_runner_api(self._pipeline_proto, self.pipeline_options())

service = local_job_service.LocalJobServicer(beam_job_type=Job)
print(service.start_grpc_server(), flush=True)
threading.Event().wait()
"""


@pytest.mark.usefixtures("own_cache")
def test_the_full_analysis_through_the_portable_job_api(photos, run, warm, tmp_path):
    started = tmp_path / "workers"
    # One of the analysis's workers starts from nothing, as on a cluster: the order of its imports matters.
    forked = f"{ROOT}/tests/support/warm.py {warm}"
    worker = (
        f'echo $$ >> {started}; [ "$(sed -n 3p {started})" = $$ ] || forked="{forked}"; '
        f"exec {sys.executable} $forked -m apache_beam.runners.worker.sdk_worker_main"
    )
    with subprocess.Popen([sys.executable, "-c", JOB_SERVICE], stdout=subprocess.PIPE, text=True) as service:
        try:
            examples = ImageExampleGen(photos, image=imagenorm.Image(size=32))
            transform = ImageTransform(
                examples.outputs["examples"], image=imagenorm.Image(size=32), materialize=False, disable_statistics=True
            )
            options = [
                "--runner=PortableRunner",
                f"--job_endpoint=localhost:{int(service.stdout.readline())}",
                "--environment_type=beam:env:harness_subprocess_python:v1",
                f"--environment_config={worker}",
            ]
            found = run_components(tmp_path, [examples, transform], *beam_options.with_defaults(options))
        finally:
            service.kill()
    assert measured(found) == strict_json((run / "statistics.json").read_text())["features"]["image"]
    assert records_read(found) == 80
    assert len(set(started.read_text().split())) == 4  # Two for each step.


def measure_with_one_failure(folder, arguments):
    marker, result = folder / "failed", folder / "result"
    batches = np.split(IMAGES, 20)
    batches[7] = FailsOnce(batches[7], marker)  # After others of its bundle have been counted.
    with beam.Pipeline(options=PipelineOptions(arguments)) as pipeline:
        totals = pipeline | beam.Create(batches, reshuffle=False).with_output_types(object) | ComputeStatistics()
        _ = totals | beam.Map(lambda total: result.write_bytes(pickle.dumps(total)))
    assert marker.exists()
    found = pickle.loads(result.read_bytes())
    assert found.sum.tolist() == IMAGES.sum((0, 1, 2)).tolist()
    assert storage.to_bytes(found) == storage.to_bytes(imagenorm.statistics(IMAGES))


@pytest.mark.pipeline
def test_a_retried_bundle_counts_once(tmp_path):
    measure_with_one_failure(tmp_path, ["--runner=BundleBasedDirectRunner"])


@pytest.mark.pipeline
def test_two_dask_workers_and_a_retried_bundle(tmp_path):
    import distributed

    class RetryOnce(distributed.SchedulerPlugin):
        def update_graph(self, scheduler, *, tasks, **_):
            for key in tasks:
                scheduler.tasks[key].retries = 1

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        cluster.scheduler.add_plugin(RetryOnce())
        runner = "--runner=apache_beam.runners.dask.dask_runner.DaskRunner"
        try:
            measure_with_one_failure(
                tmp_path, [runner, f"--dask_client_address={cluster.scheduler_address}", "--dask_npartitions=4"]
            )
        finally:
            distributed.default_client().close()  # Beam leaves it open.


@pytest.mark.pipeline
def test_repeated_bundles_add_no_record_twice(photos, tmp_path):
    examples = ImageExampleGen(photos, image=imagenorm.Image(size=32))
    found = run_components(tmp_path, [examples], *beam_options.with_defaults(["--direct_runner_bundle_repeat=1"]))
    assert len(list(tf.data.TFRecordDataset(glob.glob(f"{found['Examples'].uri}/Split-*/*"), "GZIP"))) == 104
