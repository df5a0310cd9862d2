"""Builds the section of the report that describes one feature's pixels."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imagenorm.core.layout import channel_axis
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.units import white_level
from imagenorm.measure import groups
from imagenorm.measure.comparison import by_channel
from imagenorm.measure.inferred_options import OTHER_SIZES
from imagenorm.measure.profile import Profile
from imagenorm.measure.sample import Sample
from imagenorm.report import panels, plots, stages, wording
from imagenorm.steps.normalize import Normalize

_SNIPPET_CHANNELS = 16


def section(
    name: str,
    stored: Statistics,
    fitted_on: Statistics | None,
    splits: Mapping[str, Statistics],
    profile: Profile,
    fitted: Fitted | None,
) -> dict[str, Any]:
    """Returns the template's values for one feature: its tables, plots, sample images and code snippets.

    `stored` holds the statistics to plot, `fitted_on` those in the statistics file, and `splits` those of each
    split. `fitted` is the normalization to show, if there is one.
    """
    tables = dict(splits)
    if fitted_on is not None and not any(
        s.shape == fitted_on.shape and np.allclose(s.mean, fitted_on.mean, atol=0, equal_nan=True)
        for s in splits.values()
    ):
        tables = {"fitted on" if splits else "all": fitted_on, **tables}
    details, traits = profile.details.get(name), profile.traits.get(name)
    colours, is_ids = traits.colours(stored) if traits else (), name in profile.class_ids
    grouped = fitted_on or stored
    is_chain = fitted is not None and not isinstance(fitted.feature.spec, Normalize)
    examples = _examples(name, profile)
    before = [plots.middle_slice(stages.before(example[name], fitted)) for example in examples.values()]
    after = _normalized_samples(fitted, examples) if fitted else {}
    pixel_statistics = fitted_on if fitted_on is not None and fitted_on.per == "pixel" else details and details.preview
    return {
        "name": name,
        "method": fitted and wording.describe(fitted.feature.spec),
        "steps": fitted and examples and panels.section(fitted, examples, colours),
        "are_patches": name in profile.pieces,
        "tables": {split: _table(statistics, colours) for split, statistics in tables.items()},
        "histograms": {} if is_ids else _histograms(stored, fitted, list(after.values()), colours),
        "groups": groups.table(grouped) if grouped.groups else [],
        "given": _compare_with_given_mean_and_std(stored, fitted, colours),
        "remarks": traits.remarks if traits else [],
        "planes": _mean_and_std_images(pixel_statistics, fitted, colours) if pixel_statistics and not is_ids else {},
        "before": _thumbnails(dict(zip(examples, before, strict=True))),
        "after": _thumbnails({source: plots.middle_slice(values) for source, values in after.items()}),
        "mix": {"Sizes": _commonest_sizes(traits.sizes), "Formats": traits.formats.most_common()} if traits else {},
        "snippets": {} if is_ids or is_chain else _code_snippets(stored),
    }


def _examples(name: str, profile: Profile) -> dict[str, dict[str, Sample]]:
    """Returns the samples of a feature by name, each with the other features of its example."""
    kept = {feature: details.samples for feature, details in profile.details.items()}
    return {
        source: {feature: samples[source] for feature, samples in kept.items() if source in samples}
        for source in kept.get(name, ())
    }


def _normalized_samples(fitted: Fitted, examples: Mapping[str, Mapping[str, Sample]]) -> dict[str, np.ndarray]:
    """Returns the normalized samples by name, without those of which too little was kept."""
    results = {}
    for source, example in examples.items():
        with contextlib.suppress(ImagenormError):
            results[source] = stages.after(fitted, stages.inputs_of(fitted, example))
    return results


def _table(statistics: Statistics, colours: Sequence[str]) -> tuple[str, list[list[str]]]:
    title, (header, *rows) = statistics.table()
    if colours and statistics.per == "channel":
        rows = [[colour, *row[1:]] for colour, row in zip(colours, rows, strict=True)]
    return title, [header, *rows]


def _compare_with_given_mean_and_std(
    stored: Statistics, fitted: Fitted | None, colours: Sequence[str]
) -> list[list[str]]:
    """Returns a table of how far the data's mean and std lie from the given ones, which a backbone expects."""
    spec = fitted and fitted.feature.spec.steps[0]  # A later step's mean and std are in other units.
    if not isinstance(spec, Normalize) or not spec.given_channels or spec.has_images or stored.is_complex:
        return []
    measured = by_channel(stored)
    mean, std = (np.broadcast_to(np.array(values), measured.mean.shape) for values in (spec.mean, spec.std))
    columns = [mean, measured.mean, (measured.mean - mean) / std, std, measured.std, measured.std / std]
    rows = [[colours[i] if colours else str(i), *(f"{column[i]:.4g}" for column in columns)] for i in range(len(mean))]
    return [["channel", "given mean", "mean here", "shift, in given stds", "given std", "std here", "ratio"], *rows]


def _commonest_sizes(sizes: collections.Counter[str]) -> list[tuple[str, int]]:
    shown = [item for item in sizes.most_common(7) if item[0] != OTHER_SIZES]
    others = sizes.total() - sum(count for _, count in shown)
    return [*shown, ("other sizes", others)] if others else shown


def _histograms(
    statistics: Statistics, fitted: Fitted | None, normalized: list[np.ndarray], colours: Sequence[str]
) -> dict[str, str]:
    """Returns plots by caption: the stored values, and the normalized ones from all levels or from the samples."""
    if not statistics.histograms:
        return {}
    unit = "magnitude" if statistics.is_complex else "value"
    channels = [(histogram.values, histogram.counts) for histogram in statistics.histograms]
    pictures = {"Before": plots.histogram(channels, f"stored {unit}", colours)}
    if len(channels) > plots.SHOWN_CHANNELS:
        mean = np.abs(statistics.mean) if statistics.is_complex else statistics.mean
        pictures = {f"All {len(channels)} channels": plots.spectrum(mean, statistics.std)} | pictures
    if fitted and (mapped := _map_levels(statistics, fitted)):
        pictures["After"] = plots.histogram(mapped, "normalized value", colours)
    elif normalized:
        count, unit = normalized[0].shape[-1], "magnitude" if normalized[0].dtype.kind == "c" else "value"
        columns = (
            np.concatenate([x[..., i].ravel() for x in normalized]) for i in range(min(count, plots.SHOWN_CHANNELS))
        )
        finite = ((np.abs(c) if c.dtype.kind == "c" else c)[np.isfinite(c)] for c in columns)
        pictures["After (the sample images)"] = plots.histogram(
            [np.unique(c, return_counts=True) for c in finite],
            f"normalized {unit}",
            colours if len(colours) == count else (),
        )
    return pictures


def _map_levels(statistics: Statistics, fitted: Fitted) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each channel's normalized levels and their counts, or nothing unless a level alone decides its result."""
    feature, histograms = fitted.feature, statistics.histograms or ()
    joins_channels = any(s.mixes_channels or s.changes_channels or s.complex_pairs for s in feature.spec.steps)
    if joins_channels or statistics.is_complex or not (stages.is_pointwise(fitted) and feature.layout.endswith("C")):
        return []
    levels = np.full((max(len(each.values) for each in histograms), len(histograms)), np.nan)
    for channel, each in enumerate(histograms):
        levels[: len(each.values), channel] = each.values
    try:
        mapped = stages.after(fitted, {feature.path: levels[(None,) * (len(feature.layout) - 2)]})
    except ImagenormError:  # The steps need a group too, or channels that these statistics pool.
        return []
    pairs = (
        (column[: len(each.counts)], each.counts)
        for column, each in zip(mapped.reshape(levels.shape).T, histograms, strict=True)
    )
    return [(values[np.isfinite(values)], counts[np.isfinite(values)]) for values, counts in pairs]


def _mean_and_std_images(statistics: Statistics, fitted: Fitted | None, colours: Sequence[str]) -> dict[str, str]:
    """Returns heat maps by caption of the per-pixel mean and std, for up to three channels."""
    if statistics.layout not in ("HWC", "HW"):
        return {}
    mean, std = np.atleast_3d(statistics.mean), np.atleast_3d(statistics.std)
    if fitted and fitted.feature.spec.steps[0].complex_pairs and not statistics.is_complex:
        mean, std = mean[..., ::2] + 1j * mean[..., 1::2], np.hypot(std[..., ::2], std[..., 1::2])
    pictures = {}
    count = min(mean.shape[-1], 3)
    names = [f", {colours[i] if colours else f'channel {i}'}" if count > 1 else "" for i in range(count)]
    for channel, where in enumerate(names):
        if mean.dtype.kind == "c":
            pictures[f"Magnitude of the mean{where}"] = plots.plane(np.abs(mean[..., channel]))
            pictures[f"Phase of the mean{where}"] = plots.plane(np.angle(mean[..., channel]), cyclic=True)
        else:
            pictures[f"Mean{where}"] = plots.plane(mean[..., channel])
    for channel, where in enumerate(names):
        pictures[f"Std{where}"] = plots.plane(std[..., channel])
    return pictures


def _thumbnails(images: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
    """Returns thumbnails of the images and their one value range, shared so that differences in brightness show."""
    if not images:
        return None
    low, high = plots.value_range(list(images.values()))
    pictures = {source: plots.thumbnail(image, low, high) for source, image in images.items()}
    return {"range": f"{low:.4g} to {high:.4g}", "pictures": pictures}


def _code_snippets(statistics: Statistics) -> dict[str, str]:
    """Returns code by caption that applies this z-score in Keras and in torchvision, if they can."""
    is_too_long = statistics.count.size > _SNIPPET_CHANNELS
    if statistics.per != "channel" or statistics.is_complex or statistics.empty.any() or is_too_long:
        return {}

    def literal(values: np.ndarray) -> str:
        return f"[{', '.join(f'{value:.9g}' for value in np.ravel(values))}]"

    mean, std = statistics.mean, np.where(statistics.constant, 1, statistics.std)
    variance = literal(std**2)
    white = white_level(statistics.dtype)
    units = f", on a scale of 0 to 1 (stored values / {white})" if white > 1 else ""
    axis = "" if channel_axis(statistics.layout) == -1 else f"axis={channel_axis(statistics.layout)}, "
    return {
        "Keras, on stored values": f"keras.layers.Normalization({axis}mean={literal(mean)}, variance={variance})",
        f"torchvision{units}": f"transforms.Normalize(mean={literal(mean / white)}, std={literal(std / white)})",
    }
