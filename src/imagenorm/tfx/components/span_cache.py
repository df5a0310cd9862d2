"""Keeps what a step made of each span in a folder that outlasts the run, where no metadata store can find it again.

Runs may overlap or be killed, and a bucket cannot rename a folder. So an entry lists its files' digests, and one that
does not match its list counts as absent.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection

import tensorflow as tf

from imagenorm import files
from imagenorm.files import tree

PROPERTY = "span_cache"  # The execution property that names the folder.
_INDEX = "digests.json"


def key_of(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def restore(cache: str, key: str, destination: str) -> bool:
    """Copies an entry to a new folder, and tells whether it was there and whole."""
    try:
        digests = json.loads(files.read_bytes(os.path.join(cache, key, _INDEX)))
        if _copy(os.path.join(cache, key), destination, digests) == digests:
            return True
    except (FileNotFoundError, json.JSONDecodeError):
        pass
    if files.is_folder(destination):
        tf.io.gfile.rmtree(destination)
    return False


def store(cache: str, key: str, source: str) -> None:
    digests = _copy(source, os.path.join(cache, key), tree.file_names(source))
    files.write(os.path.join(cache, key, _INDEX), json.dumps(digests))


def keep_only(cache: str, keys: Collection[str]) -> None:
    """Removes the entries of the spans that have changed or have left the window."""
    for name, is_folder in files.list_folder(cache) if files.is_folder(cache) else ():
        if is_folder and name not in keys and re.fullmatch(r"[0-9a-f]{32}", name):
            entry = os.path.join(cache, name)
            with contextlib.suppress(FileNotFoundError):  # Another run is removing it too.
                for path in tree.file_names(entry):
                    files.remove(os.path.join(entry, path))
            if files.is_local(entry):
                shutil.rmtree(entry, ignore_errors=True)


def _copy(source: str, destination: str, names: Collection[str]) -> dict[str, str]:
    """Copies these files, and returns the digest of each."""
    digests = {}
    for name in names:
        content = files.read_bytes(os.path.join(source, name))
        files.write(os.path.join(destination, name), content)
        digests[name] = hashlib.sha256(content).hexdigest()
    return digests
