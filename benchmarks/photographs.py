"""Folders of photographs for the benchmarks, made from the two that come with scikit-learn. They are kept."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import PIL.Image
from sklearn.datasets import load_sample_images

_SIZES = [(500, 375), (500, 375), (375, 500), (500, 333), (480, 360), (640, 427), (500, 400)]


def kept(folder: Path, write: Callable[[Path], None]) -> Path:
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(folder)
    return folder


def _views(sizes: list[tuple[int, int]]) -> Iterator[PIL.Image.Image]:
    """With a sensor's grain, which brings a file of 500×375 to about 110 kB."""
    random, sources = np.random.default_rng(0), [PIL.Image.fromarray(x) for x in load_sample_images().images]
    grain = random.normal(0, 5, (1024, 1024, 1)).astype(np.int16)
    for source in itertools.cycle(sources):
        width, height = sizes[random.integers(len(sizes))]
        left, top, right, bottom = random.integers(60, size=4).tolist()
        view = source.resize((width, height), box=(left, top, source.width - right, source.height - bottom))
        noise = np.tile(np.roll(grain, left, 1), (height // 1024 + 1, width // 1024 + 1, 1))[:height, :width]
        yield PIL.Image.fromarray(np.clip(np.asarray(view) + noise, 0, 255).astype(np.uint8))


def write(folder: Path, count: int, sizes: list[tuple[int, int]] = _SIZES, suffix: str = "jpg") -> None:
    """In two class folders."""
    for index, view in zip(range(count), _views(sizes), strict=False):
        (folder / "ab"[index % 2]).mkdir(exist_ok=True)
        view.save(folder / "ab"[index % 2] / f"{index}.{suffix}", quality=95)


def link(folder: Path, source: Path, count: int) -> None:
    """That many of the files under `source`, over again if it has fewer. A repeat gets other last bytes.

    Otherwise a run would leave it out of the validation set, as a copy of a training image.
    """
    paths = sorted(path for path in source.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    order = np.random.default_rng(0).permutation(len(paths))
    for index, number in zip(range(count), itertools.cycle(order)):
        (folder / "ab"[index % 2]).mkdir(exist_ok=True)
        path = folder / "ab"[index % 2] / f"{index}.jpg"
        if index < len(paths):
            os.symlink(paths[number].resolve(), path)
        else:
            path.write_bytes(paths[number].read_bytes() + str(index).encode())
