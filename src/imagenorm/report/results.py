"""Builds the section of the report that describes a run's model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from imagenorm.measure.findings import Finding
from imagenorm.report import plots
from imagenorm.sources.examples import TEST
from imagenorm.targets.scorecard import Estimate, Scorecard, as_text

_RESIDUAL_PLOTS = 4


def findings(card: Scorecard, *, is_held_back: bool) -> Iterator[Finding]:
    """Yields what the scores show to be wrong with a model."""
    if is_held_back:
        reason = card.why_held_back() if card.has_dropped else "It did not pass `evaluate` or `drift`."
        yield Finding("The model was held back", f"{reason} Earlier results stand.")
    if card.model is None:
        yield Finding("The model has no finite figure", "Check the targets of the evaluation split.")
        return
    metric = card.metric.replace("_", " ")
    if card.trivial is not None and card.shortfall(card.model, card.trivial) >= 0:
        yield Finding(
            "The model is no better than a prediction that ignores the image",
            f"Its {metric} is {card.model:.4g}, against {card.trivial:.4g}. Train for more epochs, or check that "
            "the targets belong to their images.",
        )
    if card.last_pushed is not None and card.shortfall(card.model, card.last_pushed) > 0:
        yield Finding(
            "The model is worse than the one that was last pushed",
            f"Its {metric} is {card.model:.4g}, against {card.last_pushed:.4g} for version {card.last_version}.",
            card.has_dropped or card.max_drop is None,
        )
    test = Estimate(**card.splits[TEST]) if TEST in card.splits else None
    if test and (test.figure is None or card.shortfall(test.figure, card.model) > card.noise(test, card.estimate)):
        yield Finding(
            "The model does worse on the test split",
            f"Its {metric} there is {as_text(test.figure)}, against {card.model:.4g} on the evaluation split, "
            "which is beyond sampling error. Check that the two were recorded and labelled alike.",
        )


def section(card: Scorecard) -> dict[str, Any]:
    """Returns the template's values for the model: its scores, those of each part, plots and sample predictions."""
    scores = {"This model": as_text(card.model), "A prediction that ignores the image": as_text(card.trivial)}
    if card.last_version is not None:
        scores[f"The last pushed model (version {card.last_version})"] = card.last_problem or as_text(card.last_pushed)
    for split, estimate in card.splits.items():
        scores[f"This model, on {estimate['examples']:,} examples of the {split} split"] = as_text(estimate["figure"])
    pictures = {"Learning curve": plots.curve(card.curve, card.kept_epoch)} if card.curve else {}
    if "confusion" in card.counts:
        pictures["Confusion matrix, in shares of each row"] = plots.confusion(card.counts["confusion"], card.classes)
    actual, predicted = (np.array(card.sample.get(name, []), float) for name in ("actual", "predicted"))
    if actual.ndim == 2:
        names = list(card.parts) or [""]
        for index, name in enumerate(names[:_RESIDUAL_PLOTS]):
            pictures[f"Residuals {name and f'of {name}'}"] = plots.residuals(actual[:, index], predicted[:, index])
    sign, parts = 1 if card.higher_is_better else -1, card.parts
    if "both" in card.counts:  # A multi-label task shows each label's F1.
        labels = zip(card.classes, *(card.counts[name] for name in ("both", "actual", "predicted")), strict=False)
        parts = {name: 2 * both / (true + guessed) for name, both, true, guessed in labels if true + guessed}
    return {
        "title": f"{card.task.replace('_', ' ')}: {card.summary}",
        "metric": card.metric.replace("_", " "),
        "higher_is_better": card.higher_is_better,
        "examples": card.examples,
        "figures": scores,
        "parts": [(name, as_text(parts[name])) for name in sorted(parts, key=lambda name: sign * (parts[name] or 0))],
        "pictures": pictures,
        "beside": _sample_rows(card, actual, predicted) if actual.ndim == 4 else [],
    }


def _sample_rows(card: Scorecard, actual: np.ndarray, predicted: np.ndarray) -> list[dict[str, str]]:
    """Returns rows of thumbnails for a few examples: the image, its target and the prediction."""
    images = np.array(card.sample.get("image", []), float)
    low, high = plots.value_range([actual])

    def target(pixels: np.ndarray) -> str:
        return plots.class_ids(pixels) if card.classes else plots.thumbnail(pixels, low, high)

    rows = [{"Target": target(true), "Predicted": target(guess)} for true, guess in zip(actual, predicted, strict=True)]
    inputs = [{"Image": plots.thumbnail(image, *plots.value_range([images]))} for image in images] or [{}] * len(rows)
    return [image | row for image, row in zip(inputs, rows, strict=True)]
