"""Finds the user's `preprocessing_fn` and `stats_options_updater_fn`, in the ways that the stock Transform takes."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tfx.utils import json_utils

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.usercode import UserCode

_MODULE, _FUNCTION, _UPDATER = REFERENCES = ("module_file", "preprocessing_fn", "stats_options_updater_fn")
CODE, _UPDATER_CODE = FOUND = ("code", "updater_code")  # The properties that hold a `UserCode`.


def as_properties(**references: Any) -> dict[str, Any]:
    """Returns the execution properties that carry the code. A run-time parameter is passed on, for `find`."""
    given = {name: value for name, value in references.items() if value is not None and not _is_empty(value)}
    for name in {_FUNCTION, _UPDATER} & given.keys() if _MODULE in given else ():
        raise ImagenormError(f"ImageTransform got both {name} and module_file. Define the function in that file.")
    known = {name: value for name, value in given.items() if isinstance(value, str | os.PathLike) or callable(value)}
    properties = {name: given[name] for name in given.keys() - known.keys()} | find(known)
    if _MODULE in known:  # It tells the executor to look for the updater in the module.
        properties[_MODULE] = files.absolute(known[_MODULE])
    return properties


def _is_empty(reference: Any) -> bool:
    return isinstance(reference, str) and not reference


def find(properties: Mapping[str, Any]) -> dict[str, str]:
    """Returns the properties with the code that these properties name and do not carry yet."""
    found = {}
    if not properties.get(CODE):
        if properties.get(_MODULE):
            found[CODE] = _module_code(files.absolute(properties[_MODULE])).to_json()
        elif properties.get(_FUNCTION):
            found[CODE] = UserCode.find(properties[_FUNCTION], _FUNCTION).to_json()
        elif "" in (properties.get(_MODULE), properties.get(_FUNCTION)):
            raise ImagenormError("ImageTransform: the run-time parameter that names your code is empty. Set it.")
    if properties.get(_UPDATER) and not properties.get(_UPDATER_CODE):
        found[_UPDATER_CODE] = UserCode.find(properties[_UPDATER], _UPDATER).to_json()
    return found


def _module_code(path: str) -> UserCode:
    """Finds a module's code. One in a bucket is read alone, as the stock Transform reads it."""
    if not files.is_uri(path):
        return UserCode.find(path, _FUNCTION)
    # The copy's path is the same each time, and it changes only with its source, so that TFX's cache can answer.
    copy = os.path.join(files.cache_folder("modules", path.encode()), os.path.basename(path))
    source = files.read_bytes(path)
    if not files.exists(copy) or files.read_bytes(copy) != source:
        files.write(copy, source)
    return UserCode.find(copy, _FUNCTION)


def custom_config(properties: Mapping[str, Any]) -> Any:
    return json_utils.loads(properties.get("custom_config") or "null") or {}


def options_updater(properties: Mapping[str, Any]) -> Callable[[Any, Any], Any]:
    """Returns the user's function of a `StatsType` and TFDV's options, or one that leaves the options as they are."""
    function = None
    if properties.get(_UPDATER_CODE):
        code = UserCode.from_json(properties[_UPDATER_CODE])
        function = code.load()
    elif properties.get(_MODULE):
        code = UserCode.from_json(properties[CODE])
        code.load()
        function = getattr(sys.modules[code.module], _UPDATER, None)
    if function is None:
        return lambda _, options: options
    takes_config = "custom_config" in inspect.signature(function).parameters
    bound = {"custom_config": custom_config(properties)} if takes_config else {}

    def update(stats_type: Any, options: Any) -> Any:
        with code.recording():
            return function(stats_type, options, **bound)

    return update
