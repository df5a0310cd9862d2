"""Reads the spacing of a source's volumes from their headers."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from imagenorm.config import IMAGE
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats import resampled
from imagenorm.formats.pixels import Unreadable, reason_for
from imagenorm.pixels.grids import Grid
from imagenorm.pixels.resampling import spacing_of
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.entries import EntryChunk, open_features
from imagenorm.sources.examples import TRAIN, Chunk, Example, Skipped
from imagenorm.sources.splits import Splitter


def median(catalog: Catalog, splitter: Splitter) -> tuple[float, ...]:
    """Returns the median distance between the slices, rows and columns of the training volumes, to six digits."""
    volumes = list(_volumes(catalog if splitter.by_hash else catalog.only(splitter.origin_of(TRAIN))))
    training = [grid for example, grid in volumes if getattr(splitter.assign(example), "split", None) == TRAIN]
    grids = training or [grid for _, grid in volumes]  # A lone volume cannot be divided, but can be measured.
    return tuple(float(f"{step:.6g}") for step in np.median([spacing_of(grid) for grid in grids], axis=0))


def check_is_stated(catalog: Catalog) -> None:
    """Raises unless the first usable example states a spacing."""
    next(_volumes(catalog))


def _volumes(catalog: Catalog) -> Iterator[tuple[Example, Grid]]:
    """Yields each readable example, without its pixels, and its grid. Raises if there is none."""
    images = {name: catalog.data.feature(name).stored_as() for name in catalog.features}
    first_problem, has_volumes = None, False
    for item, grid in itertools.chain.from_iterable(_grids(chunk, images) for chunk in catalog.chunks):
        if isinstance(item, Skipped):  # Measuring reports it.
            first_problem = first_problem or item
        elif grid:
            has_volumes = True
            yield item, grid
        elif catalog.data.skip_bad:
            first_problem = first_problem or Skipped(item.source, resampled.NO_SPACING)
        else:
            raise ImagenormError(f"{item.source}: {resampled.NO_SPACING}.")
    if not has_volumes:
        cause = f"{first_problem.source}: {first_problem.reason}" if first_problem else "Give it volumes"
        raise ImagenormError(f"{catalog.data.data}: has no volume that `spacing` could resample. {cause}.")


def _grids(chunk: Chunk, images: Mapping[str, Image]) -> Iterator[tuple[Example | Skipped, Grid | None]]:
    """Yields each item of a chunk with its grid. Of loose files, only the headers are read."""
    if not isinstance(chunk, EntryChunk):
        for item in chunk.read(images):
            grid = None
            if isinstance(item, Example):
                grid, item.values = resampled.grid_of(item.values), {}
            yield item, grid
        return
    for entry in chunk.entries if chunk.part == 0 else ():
        try:
            if entry.problem:
                raise Unreadable(entry.problem)
            with contextlib.ExitStack() as opened:
                stacks = open_features(entry, images, opened)
        except (Unreadable, OSError) as error:
            yield Skipped(entry.source, reason_for(error)), None
            continue
        first = stacks.get(IMAGE, next(iter(stacks.values())))
        length = first.length if entry.labels is None else len(entry.labels)
        yield from ((entry.example(index, length, values={}), first.grid) for index in range(length))
