"""Runs TFX components for the tests."""

from pathlib import Path

import yaml
from tfx import v1 as tfx
from tfx.orchestration import metadata
from tfx.types import standard_artifacts

from helpers import cli, put, strict_json


def run_until_training(config, *flags):
    """Runs a config's first two steps, and stops it in the third with a `train.model` that returns no model."""
    put(config.parent / "no_model.py", "def build_model(input_shape, output_shape): pass")
    keys = yaml.safe_load(config.read_text()) | {"train": {"model": "no_model.py"}}
    done = cli("run", put(config.with_name("untrained.yaml"), yaml.safe_dump(keys)), *flags)
    assert done.returncode == 2 and "train.model returned None" in done.stderr, done.stderr
    return done


def run_components(folder, components, *beam_arguments):
    """Returns the newest artifact of each type, by the type's name."""
    connection = metadata.sqlite_metadata_connection_config(str(folder / "metadata.sqlite"))
    arguments = list(beam_arguments) or ["--runner=FnApiRunner", "--sdk_container_image=unused"]
    tfx.orchestration.LocalDagRunner().run(
        tfx.dsl.Pipeline("test", str(folder / "root"), connection, components, True, arguments)
    )
    return newest_artifacts(folder)


def newest_artifacts(folder):
    with metadata.Metadata(metadata.sqlite_metadata_connection_config(str(folder / "metadata.sqlite"))) as opened:
        names = {kind.id: kind.name for kind in opened.store.get_artifact_types()}
        return {names[item.type_id]: item for item in sorted(opened.store.get_artifacts(), key=lambda item: item.id)}


def imported_examples(folder):
    splits = {"split_names": '["train"]'}
    return tfx.dsl.Importer(str(folder), standard_artifacts.Examples, properties=splits).with_id("examples")


def measured(artifacts, feature="image"):
    path = Path(artifacts["imagenorm.ImageStatistics"].uri, "statistics.json")
    return strict_json(path.read_text())["features"][feature]


def records_read(artifacts):
    return artifacts["imagenorm.ImageStatistics"].custom_properties["records_read"].int_value
