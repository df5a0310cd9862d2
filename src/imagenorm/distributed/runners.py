"""Reads Beam's options and completes them, so that a job runs locally by default and remote workers get our code."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

import imagenorm
from imagenorm import files
from imagenorm.usercode.origins import own_version

_METADATA = f"Metadata-Version: 2.1\nName: imagenorm\nVersion: {imagenorm.__version__}\n"
_WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_DIRECT = ("", "direct", "directrunner", "switchingdirectrunner", "fnapirunner")
_BRINGS_CODE = ("setup_file", "extra_packages", "requirements_file")
_NAMES_AN_IMAGE = ("sdk_container_image", "worker_harness_container_image", "environment_config", "environment_options")


class Runner:
    """The runner that a list of Beam's arguments chooses, and where its workers run."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.options: dict[str, Any] = PipelineOptions(list(arguments)).get_all_options()
        self.name: str = (self.options["runner"] or "").rpartition(".")[2].lower()

    @property
    def is_direct(self) -> bool:
        return self.name in _DIRECT

    @property
    def is_dask(self) -> bool:
        return "dask" in self.name

    @property
    def brings_code(self) -> bool:
        """Whether the user sends code or requirements to the workers."""
        return any(self.options[name] for name in _BRINGS_CODE)

    @property
    def environment(self) -> str | None:
        """The workers' environment type, as given or the runner's default. It is None for an unknown runner."""
        if self.is_direct:
            return "LOOPBACK"
        if self.options["environment_type"]:
            return self.options["environment_type"]
        is_embedded = {
            "prism": True,
            "bundlebaseddirect": True,
            "flink": self.options["flink_master"] in ("[auto]", "[local]"),
            "spark": re.fullmatch(r"local(\[.+\])?", self.options["spark_master_url"]),
            "portable": False,
            "dataflow": False,
        }
        return next(("LOOPBACK" if here else "DOCKER" for name, here in is_embedded.items() if name in self.name), None)

    @property
    def uses_beams_image(self) -> bool:
        """Whether the workers would start in Beam's own container image, with nothing installed in it."""
        names_an_image = any(self.options[name] for name in _NAMES_AN_IMAGE)
        return self.environment == "DOCKER" and not (self.brings_code or names_an_image)

    def defaults(self, *, ship: bool = True) -> list[str]:
        """Returns the arguments to add to the user's. `ship` allows building a package for remote workers."""
        options, added = self.options, []
        if self.is_direct and options["runner"] != "FnApiRunner":
            added.append("--runner=FnApiRunner")  # DirectRunner first tries Prism, which downloads a binary.
        if self.environment == "DOCKER" and (image := options["sdk_container_image"]):
            if "dataflow" not in self.name and not (options["environment_config"] or options["environment_options"]):
                added.append(f"--environment_config={image}")  # The other runners look for the image here.
        elif self.environment != "LOOPBACK" and ship and not self.brings_code:
            added.append(f"--extra_package={_build_wheel()}")
        return added


def _build_wheel() -> str:
    """Packs our own code for workers that have its dependencies, at a path that is stable for TFX's cache."""
    name, folder = f"imagenorm-{imagenorm.__version__}", files.cache_folder("packages", own_version().encode())
    path = os.path.join(folder, f"{name}-py3-none-any.whl")
    if not files.exists(path):
        with tempfile.TemporaryDirectory() as tree:
            shutil.copytree(imagenorm.__path__[0], f"{tree}/imagenorm", ignore=shutil.ignore_patterns("__pycache__"))
            files.write(f"{tree}/{name}.dist-info/METADATA", _METADATA)
            files.write(f"{tree}/{name}.dist-info/WHEEL", _WHEEL)
            subprocess.run([sys.executable, "-m", "wheel", "pack", tree, "-d", tree], check=True, capture_output=True)
            files.write(path, files.read_bytes(os.path.join(tree, os.path.basename(path))))
    return path
