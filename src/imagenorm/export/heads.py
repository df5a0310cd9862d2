"""Turns a model's output into predictions in the target's own units."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from imagenorm.core.layout import join_pairs
from imagenorm.data.from_files import key_name
from imagenorm.data.normalizer import Normalizer
from imagenorm.errors import ImagenormError
from imagenorm.export.preprocessing import Preprocessing
from imagenorm.graph.columns import as_text, column, is_among
from imagenorm.graph.decode import decode_masked
from imagenorm.pixels.namespace_graph import TENSORFLOW
from imagenorm.tasks.activation import bounds_of
from imagenorm.tasks.protocol import Task

# (the model's output, the stored features of the request) -> predictions
Head = Callable[[Any, Mapping[str, Any]], dict[str, Any]]


def known_groups(preprocessing: Preprocessing, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `<key>_is_known` for each `by` key: false where training never saw the group, so pooled values apply."""
    flags = {}
    for item in preprocessing.normalizer.fitted if preprocessing.normalizer else ():
        if item.feature.by and (key := key_name(item.feature.by)) in stored:
            flags[f"{key}_is_known"] = is_among(item.group_names, as_text(column(stored[key])))
    return flags


def answer(task: Task, output: Any, activation: str | None) -> dict[str, Any]:
    """Returns the task's predictions. Probabilities that are the model's own output are kept within 0 to 1."""
    served = task.head(output, activation)
    if not activation or "probabilities" not in served:
        return served
    bounds = bounds_of(output)
    if bounds.is_tight and not bounds.are_in_unit_range:
        raise ImagenormError(
            f"logits=False says that the model gives probabilities, but its output ranges from {bounds.low:g} to "
            f"{bounds.high:g}. Leave logits out, or end the model in a softmax or a sigmoid."
        )
    # For rounding, and for a model of which the graph shows too little to refuse it.
    return served | {"probabilities": tf.clip_by_value(served["probabilities"], 0, 1)}


def denormalizing_head(preprocessing: Preprocessing, target: str) -> Head:
    """Returns the head that undoes the target's normalization. Raises if a request lacks what that needs."""
    description, normalizer = preprocessing.description, preprocessing.normalizer
    fitted = description.fitted(target, normalizer)
    if target not in description.direct:
        raise ImagenormError(
            f"{target}: predictions cannot be brought back to its units, since preprocessing_fn does more to it than "
            "decode and normalize, or does not return it. Return the result of `normalize` as it is."
        )
    if fitted and not fitted.is_fixed and fitted.feature.source[-1] not in description.served_keys:
        raise ImagenormError(
            f"{target}: a step takes statistics from each {fitted.feature.source[-1]!r}, which a request does not "
            'have. Use over="dataset", or borrow the input\'s with like=.'
        )
    if fitted:
        fitted.feature.check_inverse()
    group_key = key_name(fitted.feature.by) if fitted and fitted.feature.by else None
    if group_key is not None and group_key not in description.served_keys:
        raise ImagenormError(
            f"{target}: by={group_key!r} needs each image's group, which a request brings only if an input is "
            "normalized by it too. Give the input the same `by`, or take it off the target."
        )
    is_complex = any(
        description.images[key].pixel_dtype.startswith("complex")
        for key in description.needs.get(target, ())
        if key in description.images
    )
    if fitted and fitted.statistics and not fitted.feature.spec.steps[0].complex_pairs:
        is_complex = fitted.statistics.is_complex

    def head(output: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the model's output in the target's units, under the target's name."""
        if is_complex:
            output = join_pairs(TENSORFLOW, target, output, "C")
        if fitted is None or normalizer is None:
            return {target: output}
        name = fitted.feature.name
        groups = {} if group_key is None else {group_key: column(stored[group_key])}
        if fitted.is_fixed and not groups:
            return {target: Normalizer([fitted], outline=None).inverse(output)}
        if fitted.is_fixed:
            return {target: normalizer.inverse({name: output, **groups})[name]}
        # Normalizing the request's images gives the statistics that the target borrows.
        keys = description.images.keys() & set(description.served_keys)
        pixels = {key: decode_masked(stored[key], description.images[key]) for key in keys}
        pixels |= {key: stored[key] for key in description.whole_statistics if key in stored}
        _, constants = normalizer({name: output, **pixels, **groups}, return_statistics=True)
        return {target: normalizer.inverse({name: output, **groups}, statistics=constants)[name]}

    return head
