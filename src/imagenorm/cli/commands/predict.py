"""`imagenorm predict` runs an exported model over a source."""

import argparse
import contextlib
import io
import logging
import os
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from imagenorm import files
from imagenorm.cli.options import SOURCE_HELP, check_exists, config_for, is_config, reserved
from imagenorm.config import Config, Feature
from imagenorm.errors import ImagenormError
from imagenorm.export import versions
from imagenorm.files import destinations
from imagenorm.predict.prediction_files import TABLE_KIND, TABLES, ArrayFolder, CsvTable

if TYPE_CHECKING:
    from imagenorm.predict.predictor import Predictor

_TABLE_IN_FOLDER = "predictions.csv"
_log = logging.getLogger("imagenorm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run's output, or an exported model")
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument(
        "--out", metavar="FILE", help="a .csv or .jsonl file; a folder for images and arrays (default: CSV on stdout)"
    )
    parser.add_argument("--split", choices=["train", "eval", "test"], help="predict one of the source's own splits")
    parser.add_argument("--key", metavar="NAME", help="the feature, column or array that holds the image")
    parser.add_argument("--skip-bad", action="store_true", help="list unreadable images and go on")
    parser.add_argument("--max-bad-share", metavar="S", help="with --skip-bad, fail past this share (0.5)")


def run(options: argparse.Namespace, out: TextIO) -> None:
    check_exists(options.folder)
    check_exists(options.source)
    model = versions.find_model(options.folder)
    _check_destination(options.out)
    table = options.out if options.out and _extension(options.out) in TABLES else None
    with reserved(table, TABLE_KIND, [options.source, options.folder]):
        _predict(model, config_for(options.source, options), options, out)
    if options.out:
        print(options.out, file=out)


def _predict(model: str, data: Config, options: argparse.Namespace, out: TextIO) -> None:
    """Predicts each example of the source with the export in the folder `model`, and writes the results."""
    from tqdm.auto import tqdm

    from imagenorm.measure.profile import Profile
    from imagenorm.predict.predictor import Predictor
    from imagenorm.resolve import resolve
    from imagenorm.sources.examples import Skipped

    predictor = Predictor(model)
    data = data if is_config(options.source) else _adopt_model_options(data, predictor)
    catalog = resolve(data).catalog.only(options.split) if options.split else resolve(data).catalog
    folders = {os.path.dirname(path) for path in catalog.listing.used or ()}
    profile = Profile()
    with (
        _destination(options.out, predictor, out, source=data.data, folders=folders) as write,
        tqdm(desc="Predicting", total=catalog.listing.expected, unit=" images", disable=None, leave=False) as bar,
    ):
        for result in predictor.predict(predictor.read(catalog)):
            if not isinstance(result, Skipped):
                write(*result)
                profile.used["all"] += 1
            else:
                profile.skipped.append(result)
                if not data.skip_bad:
                    break
            bar.update()
        profile.check(data.data, skip_bad=data.skip_bad, max_bad_share=data.max_bad_share)
    for source, reason in profile.skipped:
        _log.warning("Skipped %s: %s", source, reason)
    skipped = f", and skipped {len(profile.skipped):,}" if profile.skipped else ""
    _log.info("Predicted %s with %s%s.", f"{profile.used.total():,}", model, skipped)


def _adopt_model_options(data: Config, predictor: "Predictor") -> Config:
    """Returns the config with the model's image options, whose `layout` and `shape` tell a stack from one image."""
    if len(predictor.images) > 1:
        return data.replace(features={key: Feature(image=image) for key, image in predictor.images.items()})
    (image,) = predictor.images.values()
    if data.features:
        return data.replace(features={name: feature.replace(image=image) for name, feature in data.features.items()})
    return data.replace(image=image)


def _check_destination(path: str | None) -> None:
    if path and files.is_uri(path):
        raise ImagenormError(f"{path}: predictions are written on this machine. Give --out a local path.")
    if path and _extension(path) in (".json", ".txt", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".png"):
        raise ImagenormError(f"{path}: --out takes a .csv file, a .jsonl file or a folder. Give one of those.")


def _extension(path: str) -> str:
    if files.is_device(path):
        return ".csv"  # As on stdout.
    return "" if os.path.isdir(path) else os.path.splitext(path)[1].lower()


@contextlib.contextmanager
def _destination(
    path: str | None, predictor: "Predictor", out: TextIO, source: str, folders: Collection[str]
) -> Iterator[Callable[[str, Any], None]]:
    """Yields the function that takes each prediction. `folders` are those that hold the files of the `source`."""
    description = predictor.description
    if predictor.gives_arrays and (path is None or files.is_device(path)):
        raise ImagenormError("This model predicts images or arrays. Pass --out FOLDER for them.")
    if path is None:
        yield CsvTable(out, description.classes).add
        return
    is_table, arrays = _extension(path) in TABLES, None
    if predictor.gives_arrays:
        folder = os.path.splitext(path)[0] if is_table else path
        inputs = [source, *(place for place in folders if files.is_within(place, folder))]
        destinations.claim_folder(folder, "predictions", inputs=inputs)
        pictures = [name for name, image in description.images.items() if image.pixel_dtype == "uint8"]
        arrays = ArrayFolder(folder, pictures, flat=all(image.is_flat for image in description.images.values()))
    if not is_table:
        if files.is_file(path):
            raise ImagenormError(f"{path}: is a file. --out takes a .csv file, a .jsonl file or a folder.")
        path = os.path.join(path, _TABLE_IN_FOLDER)
        destinations.check(path, TABLE_KIND, inputs=[source], is_default=True)
    files.make_folder(os.path.dirname(os.path.abspath(path)))
    with files.replacing(path) as file:
        stream = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="", write_through=True)
        table = TABLES[_extension(path)](stream, description.classes)
        yield lambda source, outputs: table.add(source, arrays.add(source, outputs) if arrays else outputs)
        stream.detach()
