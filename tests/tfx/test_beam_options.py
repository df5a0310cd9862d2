"""What is added to a user's Beam options, and what is refused. No runner is started here."""

import subprocess
import sys

import pytest

from helpers import ROOT, contents, refusal, skip_module_on_arm

skip_module_on_arm()

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.transforms import environments

from imagenorm import ImagenormError
from imagenorm.tfx import beam_options, load_config
from imagenorm.tfx.components.transform.executor import TransformExecutor

pytestmark = pytest.mark.usefixtures("own_cache")
CLUSTER = ["--runner=FlinkRunner", "--flink_master=flink.invalid:8081"]
POOL = [*CLUSTER, "--environment_type=EXTERNAL", "--environment_config=localhost:50000"]


def completed(*arguments):
    return PipelineOptions(beam_options.with_defaults(arguments)).get_all_options()


@pytest.mark.parametrize("given", [[], ["--runner=DirectRunner"], ["--runner", "direct"]])
def test_the_direct_runner_never_downloads_prism(given):
    assert completed(*given)["runner"] == "FnApiRunner"


def test_an_orchestrator_may_supply_the_beam_pipeline():
    supplied = beam.Pipeline(runner="FnApiRunner")
    context = TransformExecutor.Context(make_beam_pipeline_fn=lambda: supplied)
    assert TransformExecutor(context).new_pipeline() is supplied


def test_the_components_refuse_the_dask_runner():
    with pytest.raises(ImagenormError, match="only one output"):
        beam_options.with_defaults(["--runner=DaskRunner"])


def test_remote_workers_get_a_package_that_installs_and_asks_for_nothing(tmp_path):
    (package,) = completed(*POOL)["extra_packages"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--disable-pip-version-check", "--target", tmp_path / "site", package], check=True)
    source = {path: data for path, data in contents(ROOT / "src" / "imagenorm").items() if path.suffix != ".pyc"}
    assert contents(tmp_path / "site" / "imagenorm") == source
    # A pool takes no image, so naming one must not hold the package back. TFX's cache needs the same path each time.
    assert completed(*POOL, "--sdk_container_image=ours:1")["extra_packages"] == [package]


def test_a_portable_runner_gets_the_image_where_it_looks_for_it():
    options = PipelineOptions(
        beam_options.with_defaults([*CLUSTER, "--sdk_container_image=ours:1", "--sdk_location=container"])
    )
    assert environments.DockerEnvironment.from_options(options.view_as(PortableOptions)).container_image == "ours:1"


@pytest.mark.parametrize("runner", [CLUSTER, ["--runner=DataflowRunner"]])
def test_beams_own_image_is_refused(runner):
    with pytest.raises(ImagenormError, match=r"glibc is older than 2\.39"):
        completed(*runner)
    assert completed(*runner, "--sdk_container_image=ours:1")["extra_packages"] is None


@pytest.mark.parametrize("runner", ["FlinkRunner", "SparkRunner", "PrismRunner"])
def test_an_embedded_engine_needs_no_package(runner):
    assert beam_options.workers_are_local([f"--runner={runner}"])
    assert completed(f"--runner={runner}")["extra_packages"] is None


def test_a_local_run_refuses_workers_that_cannot_see_its_folder(photos, tmp_path):
    arguments = [f"--beam-arg={argument}" for argument in [*CLUSTER, "--sdk_container_image=ours:1"]]
    assert "mount no folder" in refusal("run", photos, "--out", tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()
    beam_options.check_workers_see("out", load_config(ROOT / "configs" / "flink.yaml").beam_pipeline_args)
