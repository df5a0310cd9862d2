"""Removes the steps' files that the newest run does not need. TFX runs a step again if its files are gone."""

import os
import shutil
from pathlib import Path
from typing import Any

from ml_metadata.proto import metadata_store_pb2
from tfx.orchestration import metadata

from imagenorm.errors import ImagenormError
from imagenorm.tfx import outputs
from imagenorm.tfx.local_runner import locked
from imagenorm.tfx.pipeline import BACKUP

_SUCCEEDED = (metadata_store_pb2.Execution.COMPLETE, metadata_store_pb2.Execution.CACHED)


def clean(work: str) -> int:
    """Removes only folders that the metadata store records, and returns how many bytes were freed."""
    root, store = Path(work, outputs.PIPELINE).resolve(), os.path.join(work, outputs.METADATA)
    with locked(work):
        if not root.is_dir():
            return 0
        if not os.path.isfile(store):
            raise ImagenormError(
                f"{store}: is missing, so nothing says which folders in {root} a run wrote. "
                "No run can use them again, so remove them by hand."
            )
        with metadata.Metadata(metadata.sqlite_metadata_connection_config(store)) as connection:
            unneeded = _recorded_folders(connection.store) - _needed_folders(connection.store)
        return sum(_remove(root.joinpath(*parts)) for parts in unneeded)


def _recorded_folders(store: Any) -> set[tuple[str, ...]]:
    """Returns the folders that the store's executions wrote, by their paths below the pipeline root.

    An execution that failed or was killed records no artifacts, so its folders are named from its step's outputs.
    """
    folders: set[tuple[str, ...]] = set()
    for node in store.get_contexts_by_type("node"):
        step, executions = node.name.partition(".")[2], store.get_executions_by_context(node.id)
        events = store.get_events_by_execution_ids([execution.id for execution in executions])
        keys = {event.path.steps[0].key for event in events if event.type == metadata_store_pb2.Event.OUTPUT}
        executed = [item.id for item in executions if item.last_known_state != metadata_store_pb2.Execution.CACHED]
        folders |= {BACKUP} if step == BACKUP[0] else set()
        folders |= {(step, ".system"), *((step, key, str(number)) for key in keys for number in executed)}
    return folders


def _needed_folders(store: Any) -> set[tuple[str, ...]]:
    """Returns the artifacts of the last finished run, and of later interrupted ones with their checkpoints.

    Each is known by the end of its path, since the folder may have been moved.
    """
    needed: set[tuple[str, ...]] = set()
    for run in sorted(store.get_contexts_by_type("pipeline_run"), key=lambda run: -run.id):
        done = [step.id for step in store.get_executions_by_context(run.id) if step.last_known_state in _SUCCEEDED]
        events = store.get_events_by_execution_ids(done)
        needed |= {Path(item.uri).parts[-3:] for item in store.get_artifacts_by_id([e.artifact_id for e in events])}
        if any(event.path.steps[0].key == "pushed_model" for event in events):
            break
        needed.add(BACKUP)
    return needed


def _remove(folder: Path) -> int:
    if folder.resolve() != folder or not folder.is_dir():
        return 0  # No run writes a link or a file here.
    size = sum(os.lstat(os.path.join(home, name)).st_size for home, _, names in os.walk(folder) for name in names)
    shutil.rmtree(folder)
    return size
