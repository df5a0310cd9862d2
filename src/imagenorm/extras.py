"""Tells users which optional dependency is missing, and how to get it."""

import importlib.util
import platform
import sys

from imagenorm.errors import ImagenormError

IS_LINUX_ARM = sys.platform == "linux" and platform.machine() == "aarch64"
_MODULES = {"tfx": ["tfx"], "kubeflow": ["tfx", "kfp"], "serve": ["kserve"]}


def require(extra: str) -> None:
    if all(importlib.util.find_spec(module) for module in _MODULES[extra]):
        return
    remedy = f'pip install "SOURCE[{extra}]"'
    if extra == "serve":
        if sys.version_info < (3, 11):
            raise ImagenormError("The serve extra needs Python 3.11 or later.")
    elif IS_LINUX_ARM:
        raise ImagenormError("TFX has no wheels for Linux on Arm. Run the pipeline on x86-64.")
    elif _has_older_glibc():
        remedy = f'pip install uv && uv pip install --override "$(imagenorm overrides)" "SOURCE[{extra}]"'
    raise ImagenormError(
        f"This needs the {extra} extra: {remedy} (SOURCE is the checkout or wheel that you installed from)"
    )


def _has_older_glibc() -> bool:
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) < (2, 39)
