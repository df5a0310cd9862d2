"""Finds a published recipe in a file, in a folder or on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from imagenorm import extras, files
from imagenorm.config.recipes import steps
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.steps.normalize import Normalize

# timm's recipe is in the first. transformers prefers one that is nested in the second to the third.
_FILES = ("config.json", "processor_config.json", "preprocessor_config.json")
_HUB_NAME = re.compile(r"(?:hf://|hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)(?<!\.json)")
_MAX_BYTES = 16 << 20  # A config.json may list tens of thousands of classes.


def pretrained(name: files.PathLike) -> tuple[Image, Normalize]:
    """Reads the preprocessing that a timm or transformers model was published with.

    Args:
        name: A model's folder; its `config.json` (timm), or `processor_config.json` or `preprocessor_config.json`
            (transformers); or its name on the Hugging Face Hub, such as "timm/resnet18.a1_in1k". Only a name uses the
            network, and the `hub` extra.

    Returns:
        How to decode, resize and crop; and the mean and std, on the 0 to 255 scale of those pixels.

    Raises:
        ImagenormError: If there is no recipe, or it has a step that cannot be expressed. The message names the step.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     recipe = '{"input_size": [3, 224, 224], "crop_pct": 0.875, "mean": [0.5], "std": [0.5]}'
        ...     _ = pathlib.Path(folder, "config.json").write_text(recipe)
        ...     image, normalize = pretrained(folder)
        >>> image.size_before_crop, image.size, normalize.mean
        ((256, 256), (224, 224), (127.5,))
    """
    name = os.fspath(name)
    for translate, document in _recipes(name):
        try:
            return translate(document)
        except ImagenormError as error:
            raise ImagenormError(f"{name}: {error}") from None
    raise ImagenormError(
        f"{name}: holds no recipe. Give timm's {_FILES[0]}, transformers' {_FILES[1]} or {_FILES[2]}, "
        "or the folder that holds it."
    )


def names_the_hub(name: str) -> bool:
    """Tells whether a name begins with the hub's prefix, such as hf://, so that it cannot be a path."""
    return bool((hub := _HUB_NAME.fullmatch(name)) and hub[1] != name)


def holds_recipe(folder: str) -> bool:
    """Tells whether a folder holds a recipe, even one that cannot be expressed."""
    try:
        return any(_recipes(folder))
    except ImagenormError:  # A folder of images may have a config.json of any content.
        return False


def locate(name: str, folder: str) -> str:
    """Resolves a recipe's name in a config: to a path from the config's folder if that exists, or else to the hub."""
    if names_the_hub(name):
        return name
    path = files.absolute(name.replace("\\", "/"), folder)
    return f"hf://{name}" if _HUB_NAME.fullmatch(name) and not files.exists(path) else path


def _recipes(name: str) -> Iterator[tuple[Callable[[Any], tuple[Image, Normalize]], dict[str, Any]]]:
    """Yields each recipe that a model has, the preferred one first, with the function that translates it."""
    for path in _recipe_files(name):
        document = _read_json(path)
        if steps.is_timm(document):
            yield steps.from_timm, document
        elif isinstance(nested := document.get("image_processor"), dict):
            yield steps.from_processor, nested
        # The top level of processor_config.json is about the whole processor, and not about its images.
        elif steps.is_processor(document) and os.path.basename(path) != _FILES[1]:
            yield steps.from_processor, document


def _recipe_files(name: str) -> Iterator[str]:
    """Yields the local path of each file that may hold the recipe, downloading it if `name` is on the hub."""
    hub = _HUB_NAME.fullmatch(name)
    if hub and (names_the_hub(name) or not files.exists(name)):
        yield from filter(None, (_download(hub[1], file) for file in _FILES))
    elif files.is_folder(name):
        yield from filter(files.exists, (os.path.join(name, file) for file in _FILES))
    elif files.exists(name):
        yield name
        if (given := os.path.basename(name)) in _FILES:
            later = _FILES[_FILES.index(given) + 1 :]
            yield from filter(files.exists, (os.path.join(os.path.dirname(name), file) for file in later))
    else:
        raise ImagenormError(f"{name}: there is no such file or folder. A name on the hub is written OWNER/MODEL.")


def _download(repository: str, file: str) -> str | None:
    """Returns the local path of a file on the hub, or None if the model has no such file."""
    extras.require("hub")
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        is_unreachable = isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError)
        if isinstance(error, huggingface_hub.errors.EntryNotFoundError) and not is_unreachable:
            return None
        if is_unreachable and file == _FILES[1]:  # Most models have none, so a cache that works offline lacks it.
            return None
        raise ImagenormError(
            f"{repository}: is no local folder, and its {file} could not be had from the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection, or give a folder that holds the file."
        ) from error


def _read_json(path: str) -> dict[str, Any]:
    try:
        document = json.loads(files.read_text(path, max_bytes=_MAX_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ImagenormError(f"{path}: is not JSON ({error}). Give the model's config file, or its folder.") from None
    return document if isinstance(document, dict) else {}
