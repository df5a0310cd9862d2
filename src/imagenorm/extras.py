"""Tells users which optional dependency is missing, and how to get it."""

import importlib.util
import platform
import sys

from imagenorm.errors import ImagenormError

IS_LINUX_ARM = sys.platform == "linux" and platform.machine() == "aarch64"
_MODULES = {
    "tfx": ["tfx"],
    "kubeflow": ["tfx", "kfp", "kfp.kubernetes"],
    "serve": ["aiohttp", "open_inference", "orjson", "prometheus_client"],
    "nifti": ["nibabel"],
    "dicom": ["pydicom"],
    "hdf5": ["h5py"],
    "heic": ["pillow_heif"],
    "parquet": ["pyarrow"],
    "onnx": ["onnx", "onnxruntime", "tf2onnx"],
    "hub": ["huggingface_hub"],
    "s3": ["s3fs"],
    "gcs": ["gcsfs"],
}


def require(extra: str, purpose: str = "This") -> None:
    """Raises unless an extra is installed. `purpose` begins the message, as in "Reading NIfTI files"."""
    if all(importlib.util.find_spec(module) for module in _MODULES[extra]):
        return
    remedy = f'pip install "SOURCE[{extra}]"'
    if "tfx" in _MODULES[extra]:
        if IS_LINUX_ARM:
            raise ImagenormError("TFX has no wheels for Linux on Arm. Run the pipeline on x86-64.")
        if _has_older_glibc():
            remedy = f'pip install uv && uv pip install --override "$(imagenorm overrides)" "SOURCE[{extra}]"'
    raise ImagenormError(
        f"{purpose} needs the {extra} extra: {remedy} (SOURCE is the checkout or wheel that you installed from)"
    )


def _has_older_glibc() -> bool:
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) < (2, 39)
