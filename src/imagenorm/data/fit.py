"""`fit`: measures what a normalization needs, and returns a `Normalizer`."""

from typing import Any

from imagenorm.core import structure
from imagenorm.core.options import Image
from imagenorm.data import from_source
from imagenorm.data.elements import Elements
from imagenorm.data.normalizer import Normalizer
from imagenorm.errors import ImagenormError
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import Leaf, plan, plan_each
from imagenorm.measure.passes import fit_features
from imagenorm.steps.chain import Chain
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Step


def fit(
    data: Any = None,
    normalize: Any = None,
    *,
    limit: int | None = None,
    progress: bool | None = None,
    image: Image | None = None,
    split: str | None = None,
    skip_bad: bool = False,
) -> Normalizer:
    """Fits a normalization on a data set.

    Args:
        data: Anything that `statistics` takes. It may be left out if `normalize` gives the mean and the std.
        normalize: A `Normalize` or a `Chain`, for the images in the element, or in the first item of a tuple. A
            tuple or dict of them mirrors the element, and a feature with no entry, or with None, passes through.
        limit: How many elements to read. An endless dataset needs it.
        progress: Whether to show a progress bar. By default, a terminal gets one.
        image: For a path, how its files become pixels. Images of mixed sizes are resized as a run would.
        split: For a path, the split to fit on, as a run divides it. By default that is the source's own training
            split, or everything if it has none.
        skip_bad: For a path, whether to go on without the files that cannot be read.

    Returns:
        The `Normalizer`.

    Raises:
        ImagenormError: If the data is empty or cannot be read, or an option does not fit it.

    Example:
        >>> imagenorm.fit(np.array([[[[0], [200]]]], np.uint8)).offset
        array([100.])
        >>> imagenorm.fit(normalize=Normalize(mean=127.5, std=127.5)).scale
        array(127.5)
    """
    if isinstance(data, Step | Chain) and normalize is None:
        data, normalize = None, data
    if from_source.is_source(data):
        from_source.refuse("a path", limit=limit)
        return Normalizer.of_named(from_source.fit(data, normalize, image, split, skip_bad, progress))
    from_source.refuse("data that is already decoded", image=image, split=split, skip_bad=skip_bad)
    normalize = Normalize() if normalize is None else normalize
    if data is None:
        return _without_data(normalize)

    elements = Elements(data, limit, progress)
    is_pair = isinstance(elements.template, tuple | list) and () not in elements.leaves
    root = (0,) if is_pair and isinstance(normalize, Step | Chain) else ()
    planned = plan(normalize, elements.leaves, root=root)
    fitted = elements.measure(
        planned, lambda: fit_features(planned, elements.read, measured={}, reused=not elements.owns_arrays)
    )
    outline = elements.template[0] if root else elements.template
    return Normalizer(fitted, structure.rebuild(outline, leaves={}), root)


def _without_data(normalize: Any) -> Normalizer:
    specs = {path: spec for path, spec in structure.flatten(normalize).items() if isinstance(spec, Step | Chain)}
    leaves = {path: Leaf((None,) * len(spec.layout or "HWC"), "float32") for path, spec in specs.items()}
    planned = plan_each(specs, leaves) if specs else plan(normalize, leaves)
    for step in (step for feature in planned for step in feature.steps):
        if step.spec.over == "dataset" and step.spec.needs:
            raise ImagenormError(
                f"{step.name}: there is no data to measure. Pass some, or give Normalize(mean=, std=)."
            )
    return Normalizer([Fitted.of(feature, {}) for feature in planned], structure.rebuild(normalize, leaves={}))
