"""Keeps credentials out of a compiled pipeline, which everyone who can see a run can read."""

from collections.abc import Mapping
from typing import Any

from imagenorm.errors import SECRET_IN_OPTION, SECRET_IN_URL, ImagenormError

_REMEDY = (
    "Put it in a Kubernetes Secret and name that in the config, as in `kubeflow: {secrets: {NAME: my-secret/key}}`. "
    "Each step then has it as the environment variable NAME, which a Beam argument may use as $(NAME). On Vertex AI, "
    "use the run's service account."
)


def refuse(options: Mapping[str, Any], where: str = "") -> None:
    """Raises if any of these nested options holds a password or a token."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            refuse(value, f"{where}{key}.")
            continue
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        if where.endswith(".env."):  # A variable's name tells as much as an option's.
            text = f"--{key}={text}"
        if SECRET_IN_URL.search(text) or SECRET_IN_OPTION.search(text):
            raise ImagenormError(f"{where}{key}: holds a credential, which would be copied into the file. {_REMEDY}")


def refuse_in_code(sources: Mapping[str, str]) -> None:
    """Raises if the user's code, which travels in the pipeline, holds an address with a credential."""
    for name, source in sources.items():
        for number, line in enumerate(source.splitlines(), 1):
            if SECRET_IN_URL.search(line):
                raise ImagenormError(
                    f"{name}, line {number}: holds a credential, which would be copied into the file. {_REMEDY}"
                )
