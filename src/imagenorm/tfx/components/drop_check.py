"""`DropCheck` holds back a model that is worse than the one last pushed. `imagenorm run` calls `compare` itself."""

import json
import logging
import os

from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, ModelRun
from tfx.utils import path_utils
from tfx.v1.dsl.components import InputArtifact, OutputArtifact, Parameter, component

from imagenorm.config.pipeline import AUTO
from imagenorm.errors import ImagenormError
from imagenorm.export import scoring
from imagenorm.sources.examples import EVAL
from imagenorm.targets import scorecard
from imagenorm.targets.scorecard import Scorecard
from imagenorm.tfx import internals, outputs
from imagenorm.tfx.components.artifacts import set_blessing


def compare(
    model: str, model_run: str, examples: list[str], out: str, max_drop: float | str | None, batch_size: int
) -> Scorecard:
    """Returns a model's scorecard with the figure of the last model pushed to `out`, given the artifacts' folders."""
    card = Scorecard.load(os.path.join(model_run, scorecard.FILE_NAME))
    if not out and max_drop not in (None, AUTO):
        raise ImagenormError(
            "evaluate.max_drop compares with the last model in the run's `output`, which is empty. Set that parameter."
        )
    if not out:
        return card
    folders = [os.path.join(folder, f"Split-{EVAL}") for folder in examples]
    export, pushed = path_utils.serving_model_dir(model), os.path.join(out, outputs.SERVING_MODEL)
    return scoring.with_last_pushed(card, export, pushed, folders, max_drop=max_drop, batch_size=batch_size)


@component
def DropCheck(
    examples: InputArtifact[list[Examples]],
    model: InputArtifact[Model],
    model_run: InputArtifact[ModelRun],
    model_blessing: InputArtifact[ModelBlessing],
    blessing: OutputArtifact[ModelBlessing],
    options: Parameter[str],  # The JSON of `max_drop` and `batch_size`.
    last_pushed: Parameter[str],  # Only so that a newly pushed model invalidates TFX's cache.
    output: Parameter[str] = "",
) -> None:
    """Passes on a blessing, unless the newest model in the folder `output` is better by over `max_drop`."""
    card = compare(model.uri, model_run.uri, [artifact.uri for artifact in examples], output, **json.loads(options))
    text = "\n".join([f"The new model's {card.metric}: {card.model}", *card.comparisons()])
    logging.getLogger("imagenorm").log(logging.WARNING if card.has_dropped else logging.INFO, text)
    set_blessing(blessing, is_blessed=not card.has_dropped and internals.is_model_blessed(model_blessing))
    card.save(os.path.join(blessing.uri, scorecard.FILE_NAME))
