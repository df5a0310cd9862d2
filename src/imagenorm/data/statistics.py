"""The `statistics` function, which measures any data in one pass."""

from typing import Any

from imagenorm.core import structure
from imagenorm.core.options import Image
from imagenorm.core.spec import MAX_ACCUMULATOR_BYTES, Per
from imagenorm.core.statistics import Statistics
from imagenorm.data import from_source
from imagenorm.data.elements import Elements
from imagenorm.errors import ImagenormError
from imagenorm.fitting.plan import Measurement, highest_rank, plan_each
from imagenorm.measure.engine import Engine
from imagenorm.steps.normalize import Normalize

Measured = Statistics | tuple["Measured | None", ...] | dict[str, "Measured | None"]


class _Default(str):
    """A default that can be told from the same text passed as an argument, which wins over a config."""


_CHANNEL: Any = _Default("channel")


def statistics(
    data: Any,
    per: Per = _CHANNEL,
    layout: Any = None,
    nodata: Any = None,
    *,
    mask: str | int | None = None,
    by: str | int | None = None,
    limit: int | None = None,
    percentiles: bool | None = None,
    progress: bool | None = None,
    max_accumulator_bytes: int = MAX_ACCUMULATOR_BYTES,
    image: Image | None = None,
    split: str | None = None,
    skip_bad: bool = False,
) -> Measured:
    """Measures every numeric feature of `data` in one pass.

    Args:
        data: A `tf.data.Dataset`, an array, or an iterable of arrays, tensors or Pillow images, batched or not. Or
            the path of whatever `imagenorm stats` reads, such as a folder, a manifest or a config. The other
            arguments win over a config's keys.
        per: One statistic for each "channel", for each "pixel", or one that is "global". It may mirror the element.
        layout: The trailing axes, such as "CHW", of the features of the highest rank. It may mirror the element.
        nodata: A value that marks missing pixels. It may mirror the element.
        mask: The key of a feature that is non-zero where the pixels of the features of the highest rank count.
        by: The key of a feature or column. Each of its values also gets statistics of its own, in `groups`.
        limit: How many elements to read. An endless dataset needs it.
        percentiles: Whether to keep percentiles. They are kept by default, except per pixel.
        progress: Whether to show a progress bar. By default, a terminal gets one.
        max_accumulator_bytes: The limit on memory for per-pixel statistics.
        image: For a path, how its files become pixels.
        split: For a path, the split to measure: "train", "eval", "test" or "all". By default that is the source's
            own training split, or everything if it has none.
        skip_bad: For a path, whether to go on without the files that cannot be read.

    Returns:
        `Statistics` in the element's structure, with None for non-numeric leaves. For a path, those of its
        images, or a dict by feature if each example has several.

    Raises:
        ImagenormError: If the data is empty or cannot be read, or an option does not fit it.

    Example:
        >>> imagenorm.statistics(np.array([[[[0], [200]]]], np.uint8)).mean
        array([100.])
    """
    options: dict[str, Any] = {"mask": mask, "by": by, "max_accumulator_bytes": max_accumulator_bytes}
    if from_source.is_source(data):
        from_source.refuse("a path", limit=limit)
        spec = Normalize(**Normalize(layout=layout, nodata=nodata, **options).model_dump(exclude_defaults=True))
        spec = spec if per is _CHANNEL else spec.replace(per=per)
        by_feature = from_source.statistics(data, spec, image, split, skip_bad, percentiles, progress)
        return dict(by_feature) if len(by_feature) > 1 else next(iter(by_feature.values()))
    from_source.refuse("data that is already decoded", image=image, split=split, skip_bad=skip_bad)

    elements = Elements(data, limit, progress)
    paths = [path for path, leaf in elements.leaves.items() if leaf.is_numeric]
    if not paths:
        raise ImagenormError("The data has no numeric feature. Decode encoded files first: imagenorm.decode.")
    images = highest_rank(elements.leaves)
    declared = structure.spread(layout, images if isinstance(layout, str) else paths, "layout")
    pers, fills = structure.spread(per, paths, "per"), structure.spread(nodata, paths, "nodata")
    no_mask_or_groups: dict[str, Any] = {"mask": None, "by": None}
    specs = {
        path: Normalize(
            per=pers.get(path, "channel"),
            layout=declared.get(path),
            nodata=fills.get(path),
            **options | ({} if path in images and path[-1:] not in ((mask,), (by,)) else no_mask_or_groups),
        )
        for path in paths
    }
    planned = plan_each(specs, elements.leaves)
    measurements = [feature.steps[0].first_pass(percentiles) for feature in planned]
    totals = elements.measure(planned, lambda: _one_pass(elements, measurements))
    return structure.rebuild(elements.template, {each.source: totals[each] for each in measurements})


def _one_pass(elements: Elements, measurements: list[Measurement]) -> dict[Measurement, Statistics]:
    engine = Engine(measurements)
    for values in elements.read(dict.fromkeys(path for each in measurements for path in each.paths)):
        engine.add(values, reused=not elements.owns_arrays)
    return engine.finish_all()
