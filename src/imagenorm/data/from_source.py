"""Lets Python's functions take what the command line takes: a folder, a manifest, a config and the rest."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from imagenorm.config import IMAGE, Config, Feature, as_config, is_config
from imagenorm.core.options import Image
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError, ImagenormWarning, suggestion
from imagenorm.fitting.fitted import Fitted
from imagenorm.measure import locally
from imagenorm.measure.profile import NAMED_FILES
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import ResolvedData, resolve
from imagenorm.sources.examples import Skipped
from imagenorm.steps.chain import Chain, parse
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Step

log = logging.getLogger("imagenorm")


def is_source(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | Config)


def refuse(what: str, **options: Any) -> None:
    """Raises if any of these options is set, since none applies to `what`, a kind of input."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ImagenormError(f"{name} does not apply to {what}. Leave it out.")


@contextlib.contextmanager
def inferences_shown() -> Iterator[None]:
    """Sends our log to stderr, as on the command line, unless the caller has set up our logger."""
    if log.handlers or log.level:
        yield
        return
    handler, propagates = logging.StreamHandler(), log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = propagates


def open_source(
    source: Any, image: Image | None, skip_bad: bool, normalize: Step | Chain | None = None
) -> ResolvedData:
    """Resolves a source or a config file. The options win over a config's, as flags do."""
    config = as_config(source) if isinstance(source, Config) or is_config(os.fspath(source)) else Config(data=source)
    config = config.overridden(image.given() if image else {}, parse(normalize).given() if normalize else {})
    return resolve(config.replace(skip_bad=True) if skip_bad else config)


@inferences_shown()
def statistics(
    source: Any,
    options: Normalize,
    image: Image | None,
    split: str | None,
    skip_bad: bool,
    percentiles: bool | None,
    progress: bool | None,
) -> Mapping[str, Statistics]:
    """Measures a source, and returns the statistics of each feature by name."""
    resolved = open_source(source, image, skip_bad, options)
    source_pass = SourcePass(resolved.features, percentiles=percentiles)
    _, profile = locally.measure_aloud(resolved.to_measure(split), source_pass, progress=progress)
    warn_of_skipped(profile.skipped)
    return profile.statistics_file().features


@inferences_shown()
def fit(
    source: Any, normalize: Any, image: Image | None, split: str | None, skip_bad: bool, progress: bool | None
) -> list[Fitted]:
    """Fits a source's features. `normalize` is a step or a chain, a dict of them by feature, or None."""
    resolved = open_source(source, image, skip_bad, normalize if isinstance(normalize, Step | Chain) else None)
    features = resolved.features
    if normalize is not None and not isinstance(normalize, Step | Chain):
        features = _set_normalizations(features, normalize)
    selection = resolved.to_measure() if split is None else resolved.select(split)
    source_pass = SourcePass(features, for_fitting=True, before_patches=bool(resolved.config.patch))
    source_pass, profile = locally.measure_aloud(selection, source_pass, progress=progress)
    if not source_pass.plan:
        raise ImagenormError(f"{resolved.config.data}: no feature is normalized. Pass Normalize().")
    warn_of_skipped(profile.skipped)
    return locally.fit(selection, source_pass, profile)


def _set_normalizations(features: dict[str, Feature], specs: Any) -> dict[str, Feature]:
    if not isinstance(specs, Mapping):
        raise ImagenormError(f"For a path, pass a Normalize, or a dict of them such as {{{IMAGE!r}: Normalize()}}.")
    for name in set(specs) - set(features):
        raise ImagenormError(f"The source has no feature {name!r}. {suggestion(str(name), features)}")
    return {name: feature.replace(normalize=specs.get(name)) for name, feature in features.items()}


def warn_of_skipped(skipped: list[Skipped], stacklevel: int = 5) -> None:
    if skipped:
        lines = [f"  {source}: {reason}" for source, reason in sorted(skipped)[:NAMED_FILES]]
        warnings.warn("\n".join([f"{len(skipped):,} skipped:", *lines]), ImagenormWarning, stacklevel=stacklevel)
