"""`clean` removes what the metadata store records, and nothing else. tests/tfx/test_reruns.py has whole runs."""

import shutil
import tarfile

import pytest

from helpers import ROOT, cli, contents, put, skip_module_on_arm

skip_module_on_arm()

from ml_metadata.proto import metadata_store_pb2
from tfx.orchestration import metadata


@pytest.fixture
def out(tmp_path):
    """The output of one run, moved here from the folder where it was written."""
    with tarfile.open(ROOT / "tests" / "fixtures" / "release-0.1.0" / "project.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            put(tmp_path / member.name, archive.extractfile(member).read())
    return tmp_path / "out"


def connect(out):
    return metadata.Metadata(metadata.sqlite_metadata_connection_config(str(out / "metadata.sqlite")))


def killed_training(out):
    """Records an execution of the Trainer that never ended, and returns the folder of its model."""
    with connect(out) as connection:
        store = connection.store
        (node,) = [node for node in store.get_contexts_by_type("node") if node.name.endswith(".Trainer")]
        kind = store.get_executions_by_context(node.id)[0].type_id
        execution = metadata_store_pb2.Execution(type_id=kind, last_known_state="RUNNING")
        number, _, _ = store.put_execution(execution, [], [node])
    return put(out / "pipeline" / "Trainer" / "model" / str(number) / "half", "written").parent


@pytest.mark.parametrize(
    "folder", ["Data/raw/2024", "Data/.system/1", "Trainer/model/best", "Trainer/model/99", "Trainer/notes/3", "pushed"]
)
def test_a_folder_that_no_run_recorded_stays(out, folder):
    put(out / "pipeline" / folder / "mine.txt", "mine")
    before = contents(out / "pipeline")
    assert cli("clean", out).returncode == 0
    assert contents(out / "pipeline") == before


def test_what_a_killed_run_left_goes(out):
    before = contents(out / "pipeline")
    killed_training(out)
    put(out / "pipeline" / "Trainer" / ".system" / "stateful_working_dir" / "a" / "checkpoint", "left")
    put(out / "pipeline" / "Pusher" / ".system" / "pushed" / "17" / "saved_model.pb", "left")
    assert cli("clean", out).returncode == 0
    assert contents(out / "pipeline") == before


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_checkpoint_stays_only_while_the_newest_run_is_unfinished(out, is_interrupted):
    checkpoint = put(out / "pipeline" / "Trainer" / "backup" / "0123" / "curve.json", "[]")
    if is_interrupted:
        with connect(out) as connection:
            kind = connection.store.get_context_type("pipeline_run").id
            connection.store.put_contexts([metadata_store_pb2.Context(type_id=kind, name="later")])
    assert cli("clean", out).returncode == 0
    assert checkpoint.exists() == is_interrupted


@pytest.mark.parametrize("levels_up", [0, 1, 2])
def test_no_link_is_followed(out, tmp_path, levels_up):
    model = killed_training(out)
    linked = [model, *model.parents][levels_up]
    elsewhere = shutil.move(linked, tmp_path / "elsewhere")
    linked.symlink_to(elsewhere)
    before = contents(elsewhere)
    assert cli("clean", out).returncode == 0
    assert contents(elsewhere) == before
