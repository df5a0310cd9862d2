"""Defines the flags that commands share, checks their paths, and turns a source and those flags into a `Config`."""

import argparse
import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

from imagenorm import files
from imagenorm.config import IMAGE, Config, is_config, load_config
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.files import destinations

SOURCE_HELP = "a folder, glob, manifest, .npy or .npz stack, TFRecords, or a YAML config"
_NORMALIZE_FLAGS = ("per", "by", "max_accumulator_bytes")


def add_image_options(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say how images are read and measured."""
    group = parser.add_argument_group("reading images (what is not given is read off the data)")
    for flag, value, summary in (
        ("--size", "HxW", "resize to this"),
        ("--resize", "MODE", "stretch (default), crop or pad"),
        ("--interpolation", "MODE", "bilinear (default), bicubic or nearest"),
        ("--antialias", "true|false", "false resizes as tf.image.resize and Keras do by default"),
        ("--crop-ratio", "R", "resize to size / R, then take the centre"),
        ("--spacing", "DxHxW|median", "resample volumes to this spacing, in RAS"),
        ("--channels", "N", None),
        ("--depth", "8|16", "bring 8- and 16-bit files to one depth"),
        ("--alpha", "MODE", "drop (default), white, black or mask"),
        ("--per", "P", "channel (default), pixel or global"),
        ("--nodata", "V", "a value that marks missing pixels"),
        ("--layout", "AXES", "of stored arrays, such as HW or CHW"),
        ("--shape", "HxWxC", "of bare pixels in TFRecords"),
        ("--dtype", "TYPE", "of bare pixels; or what to cast arrays to"),
        ("--key", "NAME", "the feature, column or array that holds the image"),
        ("--max-pixels", "N", "refuse larger images (250000000)"),
        ("--max-accumulator-bytes", "N", "limit for per-pixel statistics (2 GiB)"),
        ("--max-bad-share", "S", "with --skip-bad, fail past this share (0.5)"),
    ):
        group.add_argument(flag, metavar=value, help=summary)
    group.add_argument("--indices", action="store_true", help="the values are class ids, such as a palette's indices")
    group.add_argument(
        "--prescale", action="store_true", help="with --size, let JPEG shrink first: faster, other pixels"
    )
    group.add_argument("--skip-bad", action="store_true", help="list unreadable images and go on")


def _flags_set(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None)) not in (None, False)}


def config_for(source: str, options: argparse.Namespace) -> Config:
    """Returns the config for a source or a config file. Flags override its options, for every feature."""
    config = load_config(source) if is_config(source) else Config(data=source)
    if key := getattr(options, "key", None):
        if config.features:
            raise ImagenormError("--key cannot tell which of the config's features it is for. Set `source` there.")
        kept = {name: value for name, value in config.given().items() if name not in ("image", "normalize", "features")}
        config = Config(**kept, features={IMAGE: config.feature(IMAGE).replace(source=key)})
    config = config.overridden(_flags_set(options, Image.model_fields), _flags_set(options, _NORMALIZE_FLAGS))
    return config.replace(**_flags_set(options, ["skip_bad", "max_bad_share"]))


def is_run(source: str) -> bool:
    return files.exists(os.path.join(source, files.OUTPUT_MARKER))


def is_saved(source: str) -> bool:
    """Tells whether a path is a statistics file or a run's output."""
    return is_run(source) or (source.lower().endswith(".json") and not files.is_folder(source))


def check_sources(sources: Sequence[str], options: argparse.Namespace) -> None:
    """Checks that the sources exist, and that flags on reading have a source of images to apply to."""
    for source in sources:
        check_exists(source)
    if all(map(is_saved, sources)):
        refuse_reading_flags(sources[0], options)


def refuse_reading_flags(source: str, options: argparse.Namespace) -> None:
    """Raises if flags for reading images were given, when there is nothing to read but saved statistics."""
    names = [*Image.model_fields, *_NORMALIZE_FLAGS, "key", "split", "skip_bad", "max_bad_share", "beam_arg"]
    if flags := [f"--{name.replace('_', '-')}" for name in _flags_set(options, names)]:
        raise ImagenormError(
            f"{source}: holds statistics that are already measured, so {', '.join(flags)} cannot apply. "
            "Leave that out, or give the images themselves."
        )


def reserved(
    path: str | None, kind: destinations.Kind, inputs: Iterable[str], *, is_default: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Guards a command's output file, if it has one, for as long as the command reads its inputs."""
    if not path:
        return contextlib.nullcontext()
    from imagenorm.sources import table

    if table.is_data_name(path):
        raise ImagenormError(f"{path}: is the name of a data file. End the name of {kind.title} in {kind.suffixes[0]}.")
    return destinations.reserved(path, kind, inputs=inputs, is_default=is_default)


def check_exists(location: str) -> None:
    """Raises if a local path is missing, so that the commonest mistake does not wait for TensorFlow to load."""
    is_pattern = any(sign in location for sign in "*?[{")
    if not (files.is_uri(location) or is_pattern or files.exists(location)):
        raise ImagenormError(f"{location}: there is no such file or folder. Check the path.")
