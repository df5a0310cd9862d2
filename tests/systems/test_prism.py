"""`configs/flink.yaml` on Beam's Prism, a runner of the same portable protocol, with a pool of worker processes."""

import os
import subprocess
import sys
import time

import pytest
import yaml

from helpers import ROOT, command, needs_tfx, put, strict_json

pytestmark = [pytest.mark.systems, needs_tfx]

# Beam's own pool, on loopback. It notes the workers that it starts.
POOL = """
import concurrent.futures, signal, sys, grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
pool = BeamFnExternalWorkerPoolServicer(use_process=True, container_executable=sys.argv[2])
beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
server.start()
server.wait_for_termination()
"""
# What the `boot` program of Beam's image does, less the installing.
BOOT = """#!{python}
import os, sys
flags = dict(flag[2:].split("=", 1) for flag in sys.argv[1:])
print(os.getpid(), file=open("workers", "a"), flush=True)
os.environ.update(WORKER_ID=flags["id"], CONTROL_API_SERVICE_DESCRIPTOR=f'url: "{{flags["control_endpoint"]}}"')
os.environ["PIPELINE_OPTIONS"] = '{{"options": {{"beam_plugins": ["tfx"]}}}}'
os.execv(sys.executable, [sys.executable, "-m", "apache_beam.runners.worker.sdk_worker_main"])
"""


@pytest.fixture
def config(private_network, tmp_path, photos, installed, listening, free_port, own_cache):
    """The workers have the installed wheel, and no path to the checkout."""
    job, pool = free_port(), free_port()
    boot = put(tmp_path / "boot", BOOT.format(python=installed / "python"))
    boot.chmod(0o755)
    keys = yaml.safe_load((ROOT / "configs" / "flink.yaml").read_text())
    kept = [flag for flag in keys["beam_pipeline_args"] if flag.startswith(("--environment_type", "--parallelism"))]
    flags = [
        *kept,
        "--runner=PortableRunner",
        f"--job_endpoint=localhost:{job}",
        f"--environment_config=localhost:{pool}",
    ]
    keys |= {
        "data": str(photos),
        "out": "out",
        "image": {"size": 32},
        "train": {"epochs": 6},
        "beam_pipeline_args": flags,
    }
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with (
        listening(["prism", f"--job_port={job}", "--serve_http=false"], job, cwd=tmp_path),
        listening([installed / "python", "-c", POOL, pool, boot], pool, cwd=tmp_path, env=environment),
    ):
        yield put(tmp_path / "a.yaml", yaml.safe_dump(keys))


def test_a_run_gives_the_local_statistics_also_after_a_worker_is_killed(config, run):
    out, workers = config.parent / "out", put(config.parent / "workers", "")
    with subprocess.Popen(
        [sys.executable, "-m", "imagenorm", "run", config], stderr=subprocess.PIPE, text=True
    ) as first:
        while first.poll() is None and not list(out.glob("pipeline/ImageTransform/*/*/scratch/*")):
            time.sleep(0.1)
        before = len(workers.read_text().split())
        while first.poll() is None and len(workers.read_text().split()) == before:
            time.sleep(0.1)
        worker = int(workers.read_text().split()[-1])
        while first.poll() is None and not is_at_work(worker):
            time.sleep(0.05)
        os.kill(worker, 9)
        said = first.communicate(timeout=300)[1]
    # Prism retries no bundle, so the job fails, and the same command takes it up.
    assert first.returncode != 0 and not (out / "statistics.json").exists(), said

    done = command("run", config)
    assert done.returncode == 0 and "ImageExampleGen: cached" in done.stderr, done.stderr[-3000:]
    ours, local = (strict_json((folder / "statistics.json").read_text()) for folder in (out, run))
    assert ours == local and "Held-out accuracy" in done.stdout
    assert len(set(workers.read_text().split())) >= 4


def is_at_work(worker):
    """Arrow's readers are loaded once the worker has been handed the analysis."""
    with open(f"/proc/{worker}/maps") as libraries:
        return "tfx_bsl" in libraries.read()
