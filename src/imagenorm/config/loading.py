"""Reads a config from YAML."""

import os
import re
from collections.abc import Mapping
from typing import Any

import yaml

from imagenorm import files
from imagenorm.config.pipeline import Config
from imagenorm.config.recipes import reading
from imagenorm.errors import ImagenormError
from imagenorm.steps import given_image


def is_config(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml"))


def as_config(config: "Config | Mapping[str, Any] | files.PathLike") -> Config:
    if isinstance(config, Config):
        return config
    return Config(**config) if isinstance(config, Mapping) else load_config(config)


def parse_config(text: str, name: files.PathLike, *, data: str | None = None) -> Config:
    try:
        options = _parse_yaml(text)
        if not isinstance(options, dict):
            raise ImagenormError("should hold keys and values, at least `data: FOLDER`.")
        folder = os.path.dirname(files.absolute(name))
        if isinstance(recipe := options.get("pretrained"), str):
            options["pretrained"] = reading.locate(recipe, folder)
        with given_image.relative_to(folder):
            return Config(**(options if data is None else {**options, "data": data}))
    except ImagenormError as error:
        raise ImagenormError(f"{name}: {error}") from None


def load_config(path: files.PathLike, *, data: str | None = None) -> Config:
    """Reads a config file.

    Args:
        path: A YAML file. Paths in it are relative to it.
        data: Replaces the file's own `data`.

    Returns:
        The config, with absolute paths.

    Raises:
        ImagenormError: If the file cannot be read, or a key is wrong.

    Example:
        >>> config = load_config("config.yaml")
    """
    text = files.read_text(path, max_bytes=limit("IMAGENORM_MAX_CONFIG_BYTES", 1 << 20))
    config = parse_config(text, path, data=data)
    folder = os.path.dirname(files.absolute(path))

    def locate(name: str) -> str:
        return files.absolute(name.replace("\\", "/"), folder)

    def locate_code(reference: str) -> str:
        return locate(reference) if re.search(r"\.py(:|$)", reference) else reference

    def locate_split(name: str) -> str:
        """Resolves a split's path. It normally lies in `data`, but may be relative to the config, as others are."""
        return (
            locate(name) if files.exists(locate(name)) and not files.exists(f"{locate(config.data)}/{name}") else name
        )

    changes: dict[str, Any] = {"data": data or locate(config.data)}
    if config.splits and data is None:
        changes["splits"] = {split: list(map(locate_split, places)) for split, places in config.splits.items()}
    if config.out:
        changes["out"] = locate(config.out)
    if config.preprocessing_fn:
        changes["preprocessing_fn"] = locate_code(config.preprocessing_fn)
    if code := {key: locate_code(value) for key in ("model", "run_fn") if (value := getattr(config.train, key))}:
        changes["train"] = config.train.replace(**code)
    if config.drift and config.drift.reference:
        changes["drift"] = config.drift.replace(reference=locate(config.drift.reference))
    return config.replace(**changes)


def limit(variable: str, default: int) -> int:
    """Returns the whole number in an environment variable, or `default` if the variable is not set."""
    value = os.environ.get(variable, str(default))
    if not value.isdecimal():
        raise ImagenormError(f"{variable} should be a whole number, but is {value!r}.")
    return int(value)


def _parse_yaml(text: str) -> Any:
    """Parses YAML, leaving every scalar as text for the schema to read, so that `no` and `007` survive as names."""
    max_depth = limit("IMAGENORM_MAX_CONFIG_DEPTH", 32)
    budget = 16 * len(text) + 1000  # Aliases can expand a few lines to billions of values.

    def convert(node: yaml.Node, depth: int) -> Any:
        """Converts a node to lists, dicts, text and None. It applies `<<` merges and refuses repeated keys."""
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > max_depth:
            raise ImagenormError("its aliases expand without bound. Write the values out.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in ("", "~", "null", "Null", "NULL") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                raise ImagenormError(
                    f"line {key.start_mark.line + 1}: this key is given twice, or is not a word. Keep one."
                )
            item = convert(value, depth + 1)
            if key.value == "<<" and isinstance(item, dict):
                merged |= item
            else:
                mapping[key.value] = item
        return merged | mapping

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):  # The composer recurses; the parser does not.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > max_depth:
                raise ImagenormError(f"is nested over the limit of {max_depth} levels. Is this the right file?")
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ImagenormError(
            f"{line}is not valid YAML: {error.problem}. Indent with spaces, and quote odd values with '."
        ) from None
    except yaml.YAMLError as error:
        raise ImagenormError(f"is not YAML text: {str(error).splitlines()[0]}.") from None
    return None if root is None else convert(root, 0)
