"""Claims the output folder of a run, and publishes each result in it atomically."""

import os
import re
from typing import Any

from imagenorm import files
from imagenorm.core import storage
from imagenorm.errors import ImagenormError
from imagenorm.export import versions
from imagenorm.files import destinations, tree
from imagenorm.measure import profile
from imagenorm.sources.catalog import Catalog
from imagenorm.targets import scorecard
from imagenorm.targets.scorecard import Scorecard

PIPELINE, METADATA = files.PIPELINE_FOLDER, "metadata.sqlite"
SERVING_MODEL, TRANSFORM_GRAPH, REPORT, HELD_BACK = "serving_model", "transform_graph", "report.html", "held-back.html"
SPAN_CACHE = "span_cache"  # Only a compiled pipeline writes it.
_DOCUMENTS = (profile.FILE_NAME, storage.FILE_NAME)
_KINDS = {
    REPORT: destinations.REPORT,
    HELD_BACK: destinations.REPORT,
    scorecard.FILE_NAME: storage.Document.SCORES.kind,
    profile.FILE_NAME: storage.Document.PROFILE.kind,
    storage.FILE_NAME: storage.Document.STATISTICS.kind,
}
_OUTPUT_NAMES = (PIPELINE, METADATA, SERVING_MODEL, TRANSFORM_GRAPH, SPAN_CACHE, *_KINDS)


def claim(out: str, catalog: Catalog) -> str:
    """Checks and claims the output folder of a local run, which holds the pipeline root too, and returns its path."""
    out = files.absolute(out)
    if files.is_uri(out) or re.search(r"[*?[\]]", out):
        raise ImagenormError(
            f"{out}: TFX needs a local output folder with none of * ? [ ] in its path. Choose another."
        )
    if os.path.realpath(out) == os.path.realpath(catalog.data.data):
        raise ImagenormError(f"{out}: is the data folder too. Choose another output folder.")
    # A later listing leaves out an output folder, and would lose the images in it.
    if not files.is_within(catalog.listing.root, out):
        folders = {os.path.dirname(path) for path in catalog.listing.used or ()}
        if any(files.is_within(folder, out) for folder in folders):
            raise ImagenormError(f"{out}: holds some of the data. Choose another output folder.")
    return claim_location(out)


def claim_location(out: str) -> str:
    """Creates and marks the output folder, and raises if a run would overwrite files that are not its own."""
    marker = os.path.join(out, files.OUTPUT_MARKER)
    if not files.exists(marker):
        paths = {name: os.path.join(out, name) for name in _OUTPUT_NAMES}
        taken = [name for name, path in paths.items() if files.exists(path) or os.path.islink(path)]
        if os.path.isfile(out) or (taken and not files.exists(marker)):  # Another run may have just begun.
            raise ImagenormError(
                f"{out}: holds {', '.join(taken) or 'a file'}, which no run wrote. Choose another output folder."
            )
        files.write(marker, "This folder holds the output of `imagenorm run`.\n")
    for name, kind in _KINDS.items():  # The user may have put a file of their own there since.
        destinations.check(os.path.join(out, name), kind, is_default=True)
    return out


def publish(out: str, *, statistics: str, graph: str, model: str | None, report: str, scores: Scorecard) -> str | None:
    """Copies a run's artifacts into `out`, each atomically, and returns the folder of the model's version.

    Without a model, earlier results stay, and only the report of why it was held back is added.
    """
    if model is None:
        files.write(os.path.join(out, HELD_BACK), report)
        return None
    base = os.path.join(out, SERVING_MODEL)
    tree.remove_partial(out)
    tree.remove_partial(base)
    current = versions.newest(base)
    if current is None or _fingerprint(current) != _fingerprint(model):
        with versions.next_version(base) as (scratch, current):
            tree.copy_folder(model, scratch)
    with tree.replacing_folder(os.path.join(out, TRANSFORM_GRAPH)) as scratch:
        tree.copy_folder(graph, scratch)

    # Arrays first, so that a document never points at a missing file.
    array_files = [name for name, _ in files.list_folder(statistics) if _is_array_file(name)]
    for name in [*array_files, *(name for name in _DOCUMENTS if files.exists(os.path.join(statistics, name)))]:
        files.write(os.path.join(out, name), files.read_bytes(os.path.join(statistics, name)))
    scores.save(os.path.join(out, scorecard.FILE_NAME))
    files.write(os.path.join(out, REPORT), report)
    for name, _ in files.list_folder(out):
        if name == HELD_BACK or (_is_array_file(name) and name not in array_files):
            files.remove(os.path.join(out, name))
    return current


def names_in(out: str) -> list[str]:
    """Returns the names that runs write at the top of `out`, whether or not they are there now."""
    return [*_OUTPUT_NAMES, *(name for name, _ in files.list_folder(out) if _is_array_file(name))]


def _is_array_file(name: str) -> bool:
    return re.fullmatch(r"(statistics|profile)-[0-9a-f]{12}\.npz", name) is not None


def _fingerprint(model: str) -> dict[str, Any]:
    """Returns a model's fingerprint and file sizes, so that a version which has lost a part is pushed anew."""
    paths = {name: os.path.join(model, name) for name in tree.file_names(model)}
    return {name: files.read_bytes(p) if name == "fingerprint.pb" else files.stamp(p).size for name, p in paths.items()}
