"""Learns from one trace what a `preprocessing_fn` decodes, normalizes and needs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft

from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.fitting.plan import FeaturePlan
from imagenorm.graph import tracing
from imagenorm.graph.decode import DecodeCall
from imagenorm.transform.mapper import NormalizeCall

_UNKNOWN_SIZE_BYTES = 12 << 20  # A photograph of four megapixels.


@dataclasses.dataclass(frozen=True)
class Trace:
    images: dict[str, Image]  # By input key.
    needs: dict[str, list[str]]  # The input keys of each output.
    features: list[tuple[FeaturePlan, list[tuple[str, ...]]]]  # With the analyzers' keys of each measured step.
    direct: list[str]  # Outputs that are an image, decoded and at most normalized once: those can be inverted.
    fitted_as: dict[str, str]  # For each direct output, the feature that normalizes it.
    on_decoded: list[str]  # The features that get pixels as they are decoded.
    changed: list[str]  # Outputs that are neither direct nor an input as it came.
    decoded_bytes: int  # The size of one example's decoded images.
    analyzed: tuple[str, ...] = ()  # The input keys that any analyzer reads, tf.Transform's own too.

    @property
    def reads_twice(self) -> bool:
        """Whether an analyzer waits for the result of another."""
        return any(
            sum(len(keys) for step, keys in zip(feature.measured_steps, passes, strict=True) if step in feature.steps)
            > 1
            for feature, passes in self.features
        )


def trace(preprocessing_fn: Callable[..., Any], specs: Mapping[str, tf.TypeSpec]) -> Trace:
    """Traces the function once on inputs of these specs, without data, and returns what it does."""
    traces = []

    def record_calls(inputs: Mapping[str, Any]) -> Any:
        keys = {
            part.op: key for key, value in inputs.items() for part in tf.nest.flatten(value, expand_composites=True)
        }
        with tracing.recording() as calls:
            try:
                outputs = preprocessing_fn(dict(inputs))
            except KeyError as error:
                raise ImagenormError(
                    f"preprocessing_fn asks for {error}, but the examples hold: {', '.join(specs)}."
                ) from error
        if not isinstance(outputs, dict) or not outputs:
            raise ImagenormError(f"preprocessing_fn returned {outputs!r:.80}. Return a dict of tensors.")
        traces.append(_build_trace(keys, calls, inputs, outputs))
        return outputs

    analyzed = tft.get_analyze_input_columns(record_calls, specs)
    return dataclasses.replace(traces[0], analyzed=tuple(analyzed))


def _build_trace(
    keys: Mapping[tf.Operation, str], calls: list[Any], inputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> Trace:
    """Sums up the recorded `decode` and `normalize` calls. `keys` maps each input's operation to its key."""

    def needs(value: Any) -> list[str]:
        return sorted({keys[op] for op in tracing.ancestors(value) if op in keys})

    decodes = [call for call in calls if isinstance(call, DecodeCall)]

    def is_decoded(value: Any) -> bool:
        return any(tracing.is_copy(value, call.pixels) for call in decodes)

    on_decoded, fitted_as = [], dict[str, str]()
    features: dict[str, tuple[FeaturePlan, list[tuple[str, ...]]]] = {}
    for call in calls:
        if isinstance(call, NormalizeCall):
            feature = call.feature
            if not call.is_named:
                feeds = [key for key, value in outputs.items() if call.result.op in tracing.ancestors(value)]
                name = next(
                    name for name in [*feeds, *needs(call.pixels), f"image_{len(features)}"] if name not in features
                )
                feature = dataclasses.replace(feature, path=(name,), source=(name,))
            if feature.name in features:
                raise ImagenormError(
                    f"preprocessing_fn normalizes two tensors as {feature.name!r}. Give each its own name."
                )
            features[feature.name] = feature, call.passes
            if is_decoded(call.pixels):
                on_decoded.append(feature.name)
                fitted_as |= {key: feature.name for key, x in outputs.items() if tracing.is_copy(x, call.result)}
    direct = [key for key, value in outputs.items() if key in fitted_as or is_decoded(value)]

    # With no call of `decode`, the user's function decodes the images itself, so their size is a guess.
    sizes = [call.pixels.shape[1:].num_elements() for call in decodes]
    decoded_bytes = sum(
        size * call.pixels.dtype.size if size else _UNKNOWN_SIZE_BYTES
        for size, call in zip(sizes, decodes, strict=True)
    )
    return Trace(
        images={key: call.image for call in reversed(decodes) for key in needs(call.stored)},
        needs={key: needs(value) for key, value in outputs.items()},
        features=list(features.values()),
        direct=direct,
        fitted_as=fitted_as,
        on_decoded=on_decoded,
        changed=[
            key for key, value in outputs.items() if key not in direct and not any(value is x for x in inputs.values())
        ],
        decoded_bytes=decoded_bytes or _UNKNOWN_SIZE_BYTES // 8,
    )
