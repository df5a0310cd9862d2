"""`ImageDriftCheck` compares evaluation data, or the newest span, with the training data."""

import functools
import json
import logging
import os
from typing import Any

from tfx.types import BaseChannel, artifact_utils
from tfx.types.standard_artifacts import Examples, ModelBlessing
from tfx.v1.dsl.components import InputArtifact, OutputArtifact, Parameter, component

from imagenorm import files
from imagenorm.config import Config, Drift
from imagenorm.core import storage
from imagenorm.core.statistics import Statistics
from imagenorm.files import tree
from imagenorm.measure import locally
from imagenorm.measure.comparison import compare_files
from imagenorm.measure.profile import Profile
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import resolve
from imagenorm.sources.examples import EVAL, TRAIN
from imagenorm.tfx import internals
from imagenorm.tfx.components import inputs
from imagenorm.tfx.components.artifacts import set_blessing


def _statistics(artifacts: list[Any], split: str) -> dict[str, Statistics]:
    """Returns a split's statistics as `ImageExampleGen` recorded them, or measures examples from elsewhere."""
    if profile := inputs.load_profile(artifacts):
        return profile.statistics[split]
    sources = [resolve(Config(data=artifact_utils.get_split_uri([artifact], split))) for artifact in artifacts]
    profiles = [locally.measure(source.select(), SourcePass(source.features))[1] for source in sources]
    return functools.reduce(Profile.merge, profiles).statistics_file().features


@component
def DriftCheck(
    examples: InputArtifact[list[Examples]],
    blessing: OutputArtifact[ModelBlessing],
    options: Parameter[str],  # The JSON of a `Drift`.
    reference_stamp: Parameter[str],  # Only so that a changed reference invalidates TFX's cache.
    model_blessing: InputArtifact[list[ModelBlessing]] = None,
) -> None:
    """Does the work of `ImageDriftCheck`, and leaves the comparisons in the blessing's drift.txt."""
    drift, spans = Drift(**json.loads(options)), inputs.by_span(examples)
    inputs.check_splits(examples, [TRAIN, EVAL])
    training = _statistics(spans, TRAIN)
    pairs = {"Evaluation data against training data": (training, _statistics(spans, EVAL))}
    newest = _statistics(spans[-1:], TRAIN) if len(spans) > 1 else training
    if len(spans) > 1:
        pairs[f"Span {spans[-1].span} against earlier spans"] = _statistics(spans[:-1], TRAIN), newest
    if drift.reference:
        pairs["New data against the reference"] = storage.StatisticsFile.load(drift.reference).features, newest
    comparisons = {title: compare_files(*pair, drift.threshold) for title, pair in pairs.items()}

    drifted = any(result.drifted for results in comparisons.values() for result in results)
    text = "\n\n".join("\n".join([f"{title}:", *map(str, results)]) for title, results in comparisons.items())
    if drifted:
        logging.getLogger("imagenorm").warning(text)
    is_approved = all(map(internals.is_model_blessed, model_blessing))
    set_blessing(blessing, is_blessed=is_approved and not (drifted and drift.block))
    blessing.set_int_custom_property("drifted", int(drifted))
    files.write(os.path.join(blessing.uri, "drift.txt"), text + "\n")


class ImageDriftCheck(DriftCheck):  # type: ignore[valid-type, misc]  # `component` makes a class of the function.
    """Compares the splits and the spans of the data. Give its output `blessing` to the Pusher.

    Args:
        examples: From `ImageExampleGen`.
        model_blessing: The Evaluator's, which is passed on.
        threshold: How far a channel may move, as in `imagenorm compare`.
        block: Whether to withhold the blessing if the data drifted.
        reference: A statistics file to compare the newest data with.

    Raises:
        ImagenormError: If an option is out of range.

    Example:
        >>> check = ImageDriftCheck(ImageExampleGen("photos").outputs["examples"], block=True)
    """

    def __init__(
        self,
        examples: BaseChannel,
        model_blessing: BaseChannel | None = None,
        *,
        threshold: float = Drift().threshold,
        block: bool = False,
        reference: files.PathLike | None = None,
    ) -> None:
        """Checks the options, and stamps the reference so that TFX's cache notices a change in it."""
        path = files.absolute(reference) if reference else None
        super().__init__(
            examples=examples,
            model_blessing=model_blessing,
            options=json.dumps(Drift(threshold=threshold, block=block, reference=path).given()),
            reference_stamp=tree.digest_of_stamps(path) if path else "none",
        )
