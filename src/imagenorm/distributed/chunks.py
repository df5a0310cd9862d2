"""The Beam job that profiles each chunk of a source on a worker and merges the profiles, for ingestion and `stats`."""

import contextlib
import os
import pickle
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from tqdm.auto import tqdm

import imagenorm
from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.measure.profile import Profile
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import Chunk

# It takes a chunk's number, its span and the chunk, and yields the profiles of its parts.
ReadChunk = Callable[[int, str, Chunk], Iterable[Profile]]
_Total = tuple[list[int], Profile]  # The numbers of some chunks, in order, and their profile.
_RESULT, _ERROR = "profile", "error-"
_progress: dict[str, tqdm] = {}  # Workers in this process report to the bar of their scratch folder.


class WorkerCrash(RuntimeError):
    """An error on a worker that is not about the input. Its message is the worker's traceback."""


def profile_chunks(pipeline: beam.Pipeline, catalog: Catalog, read: ReadChunk, scratch: str, bar: tqdm) -> Profile:
    """Runs `read` on every chunk as a job of this pipeline, and returns the merged profile.

    Beam returns no values and keeps only the text of a remote error, so both come back through `scratch`. That is an
    empty folder which the workers see too, and which the caller removes.
    """
    chunks = [(span, chunk) for span, listing in catalog.spans.items() for chunk in listing.chunks]
    if not chunks:
        return Profile()
    _progress[scratch] = bar
    try:
        with pipeline:
            _ = (
                pipeline
                | beam.Create([(number, pickle.dumps(chunk)) for number, chunk in enumerate(chunks)])
                | beam.ParDo(_ProfileBundle(read, catalog.listing.root, scratch))
                | beam.CombineGlobally(_MergeTotals(scratch)).without_defaults()
                | beam.Map(_save, scratch)
            )
    except Exception as failure:
        names = [name for name, _ in files.list_folder(scratch)] if files.is_folder(scratch) else []
        if errors := sorted(name for name in names if name.startswith(_ERROR)):
            raise pickle.loads(files.read_bytes(os.path.join(scratch, errors[0]))) from failure
        raise
    finally:
        del _progress[scratch]
    return _load(scratch, len(chunks))


class _ProfileBundle(beam.DoFn):
    """Keeps one running total for a bundle of chunks, since a per-pixel profile is large."""

    def __init__(self, read: ReadChunk, root: str, scratch: str) -> None:
        self._read, self._root, self._scratch, self._version = read, root, scratch, imagenorm.__version__

    def start_bundle(self) -> None:
        self._numbers: list[int] = []  # A retried bundle starts from nothing.
        self._profile = Profile()
        with _reporting_errors(self._scratch):
            if imagenorm.__version__ != self._version:
                raise ImagenormError(
                    f"a Beam worker has imagenorm {imagenorm.__version__}, and the job was started with "
                    f"{self._version}. Install one version on all."
                )
            if self._root and files.is_local(self._root) and not files.exists(self._root):
                raise ImagenormError(  # Or its share of the files would be skipped as unreadable.
                    f"{self._root}: a Beam worker cannot see this folder. Mount it at the same path on every "
                    "worker, or put the data in a bucket."
                )

    def process(self, element: Any) -> None:
        number, pickled = element
        with _reporting_errors(self._scratch):
            for part in self._read(number, *pickle.loads(pickled)):
                self._profile = self._profile.merge(part)
                if (bar := _progress.get(self._scratch)) is not None:
                    bar.update(part.used.total() + len(part.skipped))
        self._numbers.append(number)

    def finish_bundle(self) -> Iterator[Any]:
        if self._numbers:
            yield GlobalWindows.windowed_value((sorted(self._numbers), self.__dict__.pop("_profile")))


class _MergeTotals(beam.CombineFn):
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch

    def create_accumulator(self) -> Any:
        return [], Profile()

    def add_input(self, accumulator: Any, element: Any) -> Any:
        # The earlier chunk goes first, so that messages name the files that a local pass would.
        earlier, later = sorted([accumulator, element], key=lambda total: total[0][:1])
        with _reporting_errors(self._scratch):
            return sorted(earlier[0] + later[0]), earlier[1].merge(later[1])

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        total = self.create_accumulator()
        for accumulator in accumulators:
            total = self.add_input(total, accumulator)
        return total

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator


@contextlib.contextmanager
def _reporting_errors(scratch: str) -> Iterator[None]:
    """Leaves a copy of an error for the process that started the job. An OSError is left to the runner to report."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        copy = ImagenormError(str(error)) if isinstance(error, ImagenormError) else WorkerCrash(traceback.format_exc())
        with contextlib.suppress(OSError, ImagenormError):  # The job's own error is then all that there is.
            files.write(os.path.join(scratch, f"{_ERROR}{uuid.uuid4().hex}"), pickle.dumps(copy))
        raise


def _save(total: Any, scratch: str) -> None:
    files.write(os.path.join(scratch, _RESULT), pickle.dumps(total))


def _load(scratch: str, count: int) -> Profile:
    """Returns the profile that the job saved, and raises unless it holds each of `count` chunks exactly once."""
    path = os.path.join(scratch, _RESULT)
    if not files.exists(path):
        raise ImagenormError(
            f"{scratch}: the Beam job ended, but its result is not here. The workers must see this folder at the "
            "same path: use a shared disk or a bucket."
        )
    total: _Total = pickle.loads(files.read_bytes(path))
    if total[0] != list(range(count)):
        raise ImagenormError(
            f"the Beam runner lost or repeated work: it gave {len(total[0]):,} results for {count:,} chunks. "
            "Run it again, or choose another runner."
        )
    return total[1]
