"""`imagenorm export` writes the preprocessing in the form that another library or runtime takes."""

import argparse
import logging
import os
from typing import TextIO

from imagenorm import files
from imagenorm.cli.options import (
    SOURCE_HELP,
    add_image_options,
    check_exists,
    config_for,
    refuse_reading_flags,
    reserved,
)
from imagenorm.config.recipes.reading import names_the_hub
from imagenorm.core import storage
from imagenorm.errors import ImagenormError
from imagenorm.export import image_steps, versions
from imagenorm.export.exported_normalization import Exported
from imagenorm.export.image_steps import ImageSteps, Inexpressible, choose_feature
from imagenorm.export.other_libraries import EXPORTERS
from imagenorm.fitting.fitted import Fitted

_log = logging.getLogger("imagenorm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        help=f"a run's output, an export, a normalizer, a statistics.json or a pretrained recipe; or {SOURCE_HELP}",
    )
    parser.add_argument("--to", required=True, choices=list(EXPORTERS))
    parser.add_argument("--out", metavar="FILE", help="default: a file in DIR/export, or for a source in ./export")
    parser.add_argument(
        "--model",
        nargs="?",
        const="",
        metavar="THEIRS.onnx",
        help="for onnx and tflite, add the pushed model; or with a file, put the preprocessing in front of that model",
    )
    parser.add_argument("--feature", metavar="NAME")
    parser.add_argument(
        "--split", choices=["train", "eval", "test", "all"], help="of a source (default: train, if any)"
    )
    add_image_options(parser)


def run(options: argparse.Namespace, out: TextIO) -> None:
    """Writes the export. If the library cannot express the normalization, it removes any earlier export there."""
    location, exporter = options.folder, EXPORTERS[options.to]
    inputs = [location, *filter(None, [options.model])]
    for source in inputs:
        check_exists(source)
    if options.model is not None and not exporter.is_runtime:
        raise ImagenormError(f"--model: a {options.to} export holds no model. Use --to onnx or --to tflite.")
    is_result = image_steps.holds_steps(location)
    if is_result:
        refuse_reading_flags(location, options)
    pushed = versions.find_model(location) if options.model == "" else None
    folder = _folder_of(location) if is_result else ""
    name = exporter.file_name if options.model is None else f"model.{options.to}"
    path = options.out or os.path.join(folder, "export", name)
    path = os.path.join(path, name) if files.is_folder(path) else path
    with reserved(path, exporter.kind, inputs, is_default=path != options.out):
        try:
            steps = _load_steps(pushed or location, options.feature) if is_result else _fit_normalization(options)
            fitted = steps.served() if exporter.is_runtime else steps.fitted
            if fitted is None:
                raise Inexpressible(f"{location}: only decodes this image, so there is no normalization to export.")
            exported = Exported(fitted, steps.image, options.to, steps.origin, pushed, options.model or None)
            files.write(path, exporter.make(exported))
        except Inexpressible:
            if exporter.kind.is_at(path):
                files.remove(files.real(path))
                _log.warning("Removed %s, which held an earlier normalization.", path)
            raise
    print(path, file=out)


def _folder_of(result: str) -> str:
    """Returns the folder below which a result's exports go. For a recipe on the hub, that is the current one."""
    if names_the_hub(result):
        return ""
    return result if files.is_folder(result) else os.path.dirname(result)


def _load_steps(path: str, feature: str | None) -> ImageSteps:
    if not path.lower().endswith(".json") or storage.Document.STATISTICS.key not in image_steps.json_keys(path):
        return ImageSteps.find(path, feature)
    features = storage.StatisticsFile.load(path).features
    name = choose_feature(features, feature)
    _log.info("A statistics file holds no method, so this is the z-score of what was measured.")
    nodata = features[name].conditions.get("nodata")
    return ImageSteps.of_fitted(Fitted.zscore(name, features[name], nodata=None if nodata is None else float(nodata)))


def _fit_normalization(options: argparse.Namespace) -> ImageSteps:
    """Measures a source of images, and returns the chosen feature's fitted normalization."""
    from imagenorm.cli.printing import list_skipped
    from imagenorm.measure import locally
    from imagenorm.measure.source_pass import SourcePass
    from imagenorm.resolve import resolve

    config = config_for(options.folder, options)
    if config.preprocessing_fn:
        raise ImagenormError(f"{options.folder}: has a preprocessing_fn, which only a run fits. Give the run's output.")
    resolved = resolve(config)
    normalized = {name: feature for name, feature in resolved.features.items() if feature.normalize}
    if not normalized:
        raise Inexpressible(f"{options.folder}: normalizes no feature. Remove `normalize: null`.")
    name = choose_feature(normalized, options.feature)
    selection = resolved.to_measure(options.split)
    source_pass = SourcePass(resolved.features, for_fitting=True, before_patches=bool(config.patch))
    source_pass, profile = locally.measure_aloud(selection, source_pass)
    list_skipped(profile.statistics_file(), profile.used.total())
    (fitted,) = (item for item in locally.fit(selection, source_pass, profile) if item.feature.name == name)
    return ImageSteps(fitted, source_pass.images[name])
