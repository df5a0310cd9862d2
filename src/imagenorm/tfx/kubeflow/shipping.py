"""Refuses, while compiling, the user's code and Beam options that would fail in the cluster's containers."""

import importlib.metadata
import json
from collections.abc import Sequence
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagenorm.config import Config
from imagenorm.errors import ImagenormError
from imagenorm.tfx import beam_options
from imagenorm.tfx.kubeflow import secrets
from imagenorm.usercode import UserCode

_MAX_CODE_BYTES = 80_000
# A step's parameters and its artifacts' addresses travel in one command-line argument, which Linux caps at 131,072.
_MAX_QUOTED_BYTES = 120_000
_REMEDY = "Install it as a package, here and in the image, and list that in kubeflow.packages."


def check_user_code(config: Config) -> None:
    for reference, default in ((config.preprocessing_fn, "preprocessing_fn"), config.train.code):
        if reference:
            _check_code(reference, UserCode.find(reference, default), config.kubeflow.packages)


def check_size(step: str, parameters: Any) -> None:
    """Raises if a step's parameters are too large once the back end quotes them, which can double the size of code."""
    size = len(json.dumps(parameters))
    if size > _MAX_QUOTED_BYTES:
        raise ImagenormError(
            f"{step}: your code takes {size:,} bytes once it is quoted, over the {_MAX_QUOTED_BYTES:,} that a step "
            f"can carry. {_REMEDY}"
        )


def check_runner_is_in_pod(beam_arguments: Sequence[str]) -> None:
    if not beam_options.workers_are_local(beam_arguments):
        raise ImagenormError(
            "beam_pipeline_args: open-source Kubeflow hands each step its files on the pod's own disk, which remote "
            "Beam workers cannot see. Leave the runner out, or use Vertex AI, or `imagenorm run` on a shared folder."
        )


def _check_code(reference: str, code: UserCode, declared_packages: tuple[str, ...]) -> None:
    """Raises if the code is too large, holds a credential, needs a package that the image lacks, or fails to load."""
    if len(code.to_json()) > _MAX_CODE_BYTES:
        raise ImagenormError(
            f"{reference}: with the local modules that it imports, it is over the {_MAX_CODE_BYTES:,} bytes that a "
            f"step can carry. {_REMEDY}"
        )
    secrets.refuse_in_code(code.sources)
    present = _packages_in_image() | set(map(canonicalize_name, declared_packages))
    distributions = importlib.metadata.packages_distributions()
    for module in code.packages:
        if not present & set(map(canonicalize_name, [module, *distributions.get(module, ())])):
            raise ImagenormError(
                f"{reference}: needs {module!r}, which the container image lacks. Add it to the image, and list it "
                "in kubeflow.packages."
            )
    code.load()


def _packages_in_image() -> set[str]:
    """Returns the names of the packages that imagenorm[kubeflow] needs, directly or through others."""
    seen: set[tuple[str, str]] = set()
    waiting = [("imagenorm", "kubeflow")]
    while waiting:
        name, extra = item = waiting.pop()
        if item in seen:
            continue
        seen.add(item)
        try:
            needs = map(Requirement, importlib.metadata.requires(name) or ())
        except importlib.metadata.PackageNotFoundError:
            continue
        for need in needs:
            if need.marker is None or need.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(need.name), wanted) for wanted in need.extras or [""]]
    return {name for name, _ in seen}
