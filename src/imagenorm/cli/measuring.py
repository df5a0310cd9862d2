"""Measures whatever a command is given, or loads its saved statistics."""

import argparse
import dataclasses
import logging
import os

from imagenorm.cli.options import check_exists, config_for, is_run, is_saved
from imagenorm.config import IMAGE, Config, is_config
from imagenorm.core import storage
from imagenorm.errors import ImagenormError
from imagenorm.fitting.fitted import Fitted
from imagenorm.measure import locally
from imagenorm.measure.profile import Profile
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import resolve
from imagenorm.sources.examples import ALL

# These change which pixels count. The type and the channels are left to the data, so that a change in them shows.
_AS_THE_RUN = (
    "size", "resize", "interpolation", "antialias", "crop_ratio", "crop_rounding", "prescale",
    "alpha", "nodata", "exif", "spacing",
)  # fmt: skip
_log = logging.getLogger("imagenorm")


def measure_or_load(
    source: str,
    options: argparse.Namespace,
    *,
    with_details: bool = False,
    like: str | None = None,
    workers: locally.Workers | None = None,
) -> tuple[storage.StatisticsFile, Profile | None]:
    """Measures a source, or loads saved statistics. If `like` is a run's output, images are read as in that run."""
    if is_saved(source):
        return storage.StatisticsFile.load(os.path.join(source, storage.FILE_NAME) if is_run(source) else source), None
    config = config_for(source, options)
    check_exists(config.data)
    if like and is_run(like) and not is_config(source):
        config = _adopt_run_options(like, config)
    resolved = resolve(config)
    source_pass = SourcePass(resolved.features, with_details=with_details)
    selection = resolved.to_measure(getattr(options, "split", ALL))
    if with_details and selection.note:  # A report compares the other splits with the training split.
        (training,) = selection.catalog.splits
        everything = dataclasses.replace(resolved.select(), note=selection.note)
        _, profile = locally.measure_aloud(everything, source_pass, workers=workers)
        if (features := profile.statistics.get(training or ALL)) is None:
            raise ImagenormError(
                f"{source}: no image of the training split can be read. Mend them, or pass --split all."
            )
        return profile.statistics_file(features), profile
    _, profile = locally.measure_aloud(selection, source_pass, workers=workers)
    return profile.statistics_file(), profile


def measure_and_fit(source: str, options: argparse.Namespace) -> tuple[Profile, list[Fitted]]:
    """Profiles a source for a report, and fits its normalization in the same pass as far as the steps allow."""
    config = config_for(source, options)
    if config.preprocessing_fn:
        raise ImagenormError(f"{source}: has a preprocessing_fn, which only a run fits. Give the run's output.")
    check_exists(config.data)
    resolved = resolve(config)
    selection = resolved.to_measure(options.split)
    source_pass = SourcePass(resolved.features, with_details=True, for_fitting=True)
    if config.patch:
        source_pass = source_pass.in_pieces(config.patch, selection.catalog.chunks)
    source_pass, profile = locally.measure_aloud(selection, source_pass)
    if config.patch:
        profile.wholes, profile.pieces = source_pass.wholes, source_pass.images
    return profile, locally.fit(selection, source_pass, profile)


def _adopt_run_options(run: str, config: Config) -> Config:
    """Returns the config with the options by which a run resized and masked its image. Flags still win."""
    from imagenorm.data import normalizer_files
    from imagenorm.export.description import Description

    graph = os.path.join(run, "transform_graph")
    description = Description.load(graph)
    images = description.wholes or description.images
    image = images.get(IMAGE) or next(iter(images.values()), None)
    if image is None or config.features:
        return config
    saved = normalizer_files.read_if_present(graph)
    fitted, feature = description.fitted(IMAGE, saved), config.feature(IMAGE)
    reading = {key: value for key, value in image.given().items() if key in _AS_THE_RUN} | feature.image.given()
    masking = {key: getattr(fitted.feature.spec, key) for key in ("mask", "nodata")} if fitted else {}
    _log.info("Reading %s as the run in %s read its images.", config.data, run)
    return config.overridden(reading, {key: value for key, value in masking.items() if value is not None})
