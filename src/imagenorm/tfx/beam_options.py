"""Completes Beam's options with what TFX's steps need, and refuses the runners that cannot run them."""

import os
from collections.abc import Sequence
from typing import Any

from imagenorm.distributed.runners import Runner
from imagenorm.errors import ImagenormError
from imagenorm.tfx import internals


def workers_are_local(arguments: Sequence[str]) -> bool:
    """Tells whether the workers run on the machine that starts the job."""
    return Runner(arguments).environment == "LOOPBACK"


def check_workers_see(root: str, arguments: Sequence[str]) -> None:
    """Raises if Beam's workers run in containers, which cannot see the local folder through which steps pass files."""
    if Runner(arguments).environment == "DOCKER":
        raise ImagenormError(
            f"beam_pipeline_args: workers that Beam starts in containers mount no folder, so they cannot see {root}. "
            "Use --environment_type=EXTERNAL with a worker pool that mounts it, or `imagenorm compile` for Dataflow."
        )


def with_defaults(arguments: Sequence[str], *, ship: bool = True) -> list[str]:
    """Returns Beam's arguments with those that our steps need. `ship` allows building a package for remote workers."""
    runner = Runner(arguments)
    if runner.is_dask:
        raise ImagenormError(
            "Beam's Dask runner computes only one output of a pipeline, and these steps have several. "
            "Choose another runner."
        )
    if runner.uses_beams_image:
        raise ImagenormError(
            "beam_pipeline_args: TFX does not install in Beam's own worker image, whose glibc is older than 2.39. "
            "Build the `worker` target of components/Dockerfile, and name it with --sdk_container_image."
        )
    added = runner.defaults(ship=ship)
    if "tfx" not in (runner.options["beam_plugins"] or ()):
        # Workers import it first: the older-glibc wheel of TFDV, whose coder Beam uses, loads only after TFX.
        added.append("--beam_plugins=tfx")
    if runner.environment == "LOOPBACK" and not (runner.options["sdk_container_image"] or runner.brings_code):
        added.append("--sdk_container_image=unused")  # Or each TFX step builds a package of TFX.
    return [*arguments, *added]


class BeamExecutor(internals.PipelineExecutor):
    """An executor that applies `with_defaults` to its Beam arguments, also in a pipeline that the user built."""

    def __init__(self, context: Any = None) -> None:
        context = context or self.Context()
        context.beam_pipeline_args = self._arguments = with_defaults(context.beam_pipeline_args or [])
        super().__init__(context)

    def expected_workers(self) -> int:
        runner = Runner(self._arguments)
        return (runner.options["direct_num_workers"] or os.cpu_count() or 1) if runner.is_direct else 16
