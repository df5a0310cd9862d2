"""Runs the passes of `imagenorm stats --beam-arg` as Beam jobs."""

import contextlib
import functools
import importlib
import importlib.util
import io
import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from tqdm import tqdm

from imagenorm import files
from imagenorm.distributed.chunks import ReadChunk, WorkerCrash, profile_chunks
from imagenorm.distributed.runners import Runner
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.files import stores
from imagenorm.measure import locally
from imagenorm.measure.profile import Profile
from imagenorm.measure.source_pass import SourcePass
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import Chunk
from imagenorm.sources.splits import Selection, Splitter, selected

_DASK = "apache_beam.runners.dask.dask_runner"
_DASK_PARTITIONS = 256
# These runners download a program, unless this option locates it or `--job_endpoint` names one that is running.
_PROGRAMS = {"prism": "prism_location", "flink": "flink_job_server_jar", "spark": "spark_job_server_jar"}


class BeamWorkers(locally.Workers):
    """The workers of the runner that some Beam arguments choose. Arguments that cannot work are refused at once."""

    def __init__(self, arguments: Sequence[str]) -> None:
        if Runner(arguments).is_dask:
            if importlib.util.find_spec("distributed") is None:
                raise ImagenormError('--beam-arg: the Dask runner needs Dask: pip install "dask[distributed]"')
            importlib.import_module(_DASK)  # It defines the --dask options.
            arguments = [*arguments, f"--runner={_DASK}.DaskRunner"]  # Beam knows no short name for it.
        self._runner = Runner(arguments)
        _check_names(self._runner, arguments)
        _check_downloads_nothing(self._runner)
        _check_workers(self._runner)
        self._arguments = [*arguments, *self._runner.defaults(ship=not self._runner.is_dask)]

    def read_headers(self, source_pass: SourcePass, catalog: Catalog) -> SourcePass:
        with tqdm(disable=True) as bar:
            return source_pass.add_traits(self._run(catalog, functools.partial(_read_headers, source_pass), bar).traits)

    def profile(self, source_pass: SourcePass, selection: Selection, bar: tqdm) -> Profile:
        skip_bad = selection.catalog.data.skip_bad
        read = functools.partial(_measure_chunk, source_pass, selection.splitter, selection.split, skip_bad)
        return self._run(selection.catalog, read, bar)

    def _run(self, catalog: Catalog, read: ReadChunk, bar: tqdm) -> Profile:
        """Runs one job. A failure that no worker accounts for is reported as the runner's."""
        arguments, options = self._arguments, self._runner.options
        if self._runner.is_dask and not (options["npartitions"] or options["partition_size"]):
            # By default, one worker would get the first 128 chunks.
            arguments = [*arguments, f"--dask_npartitions={min(len(catalog.chunks), _DASK_PARTITIONS)}"]
        closing = _closing_dask_client if self._runner.is_dask else contextlib.nullcontext
        quiet = contextlib.redirect_stderr(io.StringIO())  # A worker in this process prints each error that it logs.
        with _scratch_folder(options["temp_location"]) as scratch, closing(), quiet:
            try:
                return profile_chunks(beam.Pipeline(options=PipelineOptions(arguments)), catalog, read, scratch, bar)
            except (ImagenormError, WorkerCrash):
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
                raise ImagenormError(
                    f"the Beam job failed ({cause[-600:]}). Check --beam-arg and the workers, and run it again; "
                    "--verbose shows Beam's logs."
                ) from error


def _read_headers(source_pass: SourcePass, _number: int, _span: str, chunk: Chunk) -> Iterator[Profile]:
    return map(Profile, source_pass.headers_of(source_pass.read([chunk])))


def _measure_chunk(
    source_pass: SourcePass,
    splitter: Splitter | None,
    split: str | None,
    skip_bad: bool,
    _number: int,
    span: str,
    chunk: Chunk,
) -> Iterator[Profile]:
    return locally.profiles(source_pass, selected(source_pass.read([chunk]), span, splitter, split), skip_bad=skip_bad)


def _check_names(runner: Runner, arguments: Sequence[str]) -> None:
    """Raises on an argument that Beam would drop in silence. A job service may define options of its own."""
    if not arguments[0].startswith("--"):
        raise ImagenormError(f"--beam-arg: {arguments[0]!r} is not an option. Write it as --beam-arg=--NAME=VALUE.")
    given = PipelineOptions(list(arguments)).get_all_options(retain_unknown_options=True)
    if (unknown := sorted(given.keys() - runner.options.keys())) and (runner.is_direct or runner.is_dask):
        hint = suggestion(unknown[0], runner.options)
        remedy = hint if hint.endswith("?") else "Check its spelling, and --runner."
        raise ImagenormError(f"--beam-arg: this runner has no option --{unknown[0]}. {remedy}")


def _check_downloads_nothing(runner: Runner) -> None:
    for name, option in _PROGRAMS.items():
        if name in runner.name and not (runner.options[option] or runner.options["job_endpoint"]):
            raise ImagenormError(
                f"--beam-arg: Beam would download a program for {runner.options['runner']}. Give its path or its URL "
                f"with --beam-arg=--{option}=..., or a running job service with --beam-arg=--job_endpoint=HOST:PORT."
            )


def _check_workers(runner: Runner) -> None:
    """Raises if remote workers would lack our dependencies, or a place to leave their result."""
    options = runner.options
    if runner.uses_beams_image:
        raise ImagenormError(
            "--beam-arg: Beam's own worker image lacks imagenorm's dependencies. Build the `worker` target of "
            "components/Dockerfile, and name it with --beam-arg=--sdk_container_image=IMAGE."
        )
    if runner.environment == "DOCKER" and files.is_local(options["temp_location"] or "."):
        raise ImagenormError(
            "--beam-arg: workers that Beam starts in containers mount no folder. Name a bucket for their result with "
            "--beam-arg=--temp_location=URI, or use a worker pool with --environment_type=EXTERNAL."
        )
    is_remote = options["address"] or options["scheduler_file"] if runner.is_dask else runner.environment != "LOOPBACK"
    if is_remote and not options["temp_location"]:
        raise ImagenormError(
            "--beam-arg: the workers need a place for their result. Name a folder or a bucket that both they and "
            "this machine see, with --beam-arg=--temp_location=PATH."
        )


@contextlib.contextmanager
def _scratch_folder(parent: str | None) -> Iterator[str]:
    """Yields a new folder below `parent`, or a private one on this machine, and removes it afterwards."""
    if parent is None:
        with tempfile.TemporaryDirectory(prefix="imagenorm-") as folder:
            yield folder
        return
    folder = os.path.join(files.absolute(parent), f"imagenorm-{uuid.uuid4().hex}")
    files.write(os.path.join(folder, files.OUTPUT_MARKER), "")  # It fails before the job if it cannot be written.
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError, ImagenormError):  # A leftover must not hide the result or the error.
            stores.call("rm", folder, recursive=True)


@contextlib.contextmanager
def _closing_dask_client() -> Iterator[None]:
    """Closes the Dask client that Beam opens in this block and leaves open, with any cluster that it started."""
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # It never connected.
            importlib.import_module("distributed").default_client().close()
