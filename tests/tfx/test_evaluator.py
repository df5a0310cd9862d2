"""Our Evaluator's executor, against the stock one."""

import pytest

from helpers import skip_module_on_arm

skip_module_on_arm()

from tfx.components.evaluator.executor import Executor as StockExecutor
from tfx.types import standard_artifacts
from tfx.utils import proto_utils

from imagenorm.config import Config
from imagenorm.tfx import pipeline
from imagenorm.tfx.components.evaluator import EvaluatorExecutor


def artifact(kind, folder):
    made = kind()
    made.uri, made.id = str(folder), 7
    return made


def test_the_figures_and_the_blessing_are_those_of_the_stock_executor(run, tmp_path):
    examples = artifact(standard_artifacts.Examples, *run.glob("pipeline/ImageExampleGen/examples/*"))
    examples.split_names = '["train", "eval"]'
    model = artifact(standard_artifacts.Model, *run.glob("pipeline/Trainer/model/*"))
    config = pipeline._eval_config(Config(data="photos", task="classify", evaluate={"min_accuracy": 0.5}))
    found = []
    for kind in (StockExecutor, EvaluatorExecutor):
        evaluation = artifact(standard_artifacts.ModelEvaluation, tmp_path / kind.__name__ / "evaluation")
        blessing = artifact(standard_artifacts.ModelBlessing, tmp_path / kind.__name__ / "blessing")
        kind(kind.Context(beam_pipeline_args=["--runner=FnApiRunner", "--sdk_container_image=unused"])).Do(
            {"examples": [examples, examples], "model": [model]},  # As two spans.
            {"evaluation": [evaluation], "blessing": [blessing]},
            {"eval_config": proto_utils.proto_to_json(config)},
        )
        names = sorted(path.name for path in (tmp_path / kind.__name__).glob("*/*"))
        found.append((pipeline.read_metrics(evaluation.uri), dict(blessing.mlmd_artifact.custom_properties), names))
    stock, ours = found
    assert ours[0] == pytest.approx(stock[0], abs=1e-12) and ours[0]["example_count"] == 48
    assert ours[1:] == stock[1:]
