"""Peak memory of whole commands, at one size and at ten times that."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import photographs
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from photographs import kept
from processes import Cost, command, python, row

_SIDE, _TILE = 30_000, 512
_FIT_A_CHAIN = """
import sys, imagenorm
chain = imagenorm.Chain(imagenorm.steps.Decibels(), imagenorm.Normalize())
imagenorm.fit(sys.argv[1], chain, image=imagenorm.Image(size=224))
"""


def write_parquet(folder: Path, photos: Path, count: int) -> None:
    """In row groups of 100, as Hugging Face writes images."""
    photographs.link(folder, photos, count)
    paths, schema = sorted(folder.glob("*/*")), pa.schema({"image": pa.struct({"bytes": pa.binary()})})
    with pq.ParquetWriter(folder / "a.parquet", schema) as writer:
        for start in range(0, count, 100):
            writer.write_table(
                pa.table({"image": [{"bytes": p.read_bytes()} for p in paths[start : start + 100]]}, schema)
            )


def write_scene(folder: Path) -> None:
    tile = np.repeat(np.random.default_rng(0).integers(9000, 9400, (_TILE, 1, 4), np.uint16), _TILE, axis=1)
    tiles = (tile + index % 999 for index in range((-(-_SIDE // _TILE)) ** 2))
    options = {"tile": (_TILE, _TILE), "compression": "zstd", "photometric": "minisblack", "planarconfig": "contig"}
    scale = (33550, "d", 3, (10, 10, 0), False)  # GeoTIFF's ModelPixelScale.
    tifffile.imwrite(folder / "a.tif", tiles, shape=(_SIDE, _SIDE, 4), dtype=np.uint16, extratags=[scale], **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"))
    data = parser.parse_args().data.resolve()
    photos = kept(data / "photos", lambda folder: photographs.write(folder, 4000))

    def compare(title: str, write: Callable[..., None], count: int, run: Callable[[Path], Cost]) -> None:
        folders = (kept(data / f"{write.__name__}-{n}", functools.partial(write, count=n)) for n in (count, 10 * count))
        small, large = map(run, folders)
        row(title, f"{small.peak / 1e6:,.0f} MB", f"{large.peak / small.peak - 1:+.0%}")

    def files(folder: Path, count: int) -> None:
        photographs.link(folder, photos, count)

    def squares(folder: Path, count: int) -> None:
        photographs.link(folder, kept(data / "square", lambda some: photographs.write(some, 300, [(512, 512)])), count)

    def parquet(folder: Path, count: int) -> None:
        write_parquet(folder, photos, count)

    row("", "peak", "at ten times the data")
    row(*["---"] * 3)
    stats = functools.partial(command, "stats")
    compare("`stats`, 2,000 photographs", files, 2000, stats)
    compare("`stats`, a Parquet file of 2,000 photographs", parquet, 2000, lambda folder: stats(folder / "a.parquet"))
    compare("`stats --per pixel`, 2,000 photographs of 512×512", squares, 2000, lambda at: stats(at, "--per", "pixel"))
    fit = functools.partial(python, "-c", _FIT_A_CHAIN)
    compare("`fit` of decibels and then a z-score, 400 photographs at 224×224", files, 400, fit)
    for title, way in (("`dataset`", "first_epoch"), ("`dataset(cache=True)`", "cached_epoch")):
        feed = functools.partial(python, Path(__file__).with_name("feeding.py"), way)
        compare(f"{title}, 1,000 photographs at 224×224", files, 1000, lambda at, feed=feed: feed(at, "{new}/result"))
    run = functools.partial(command, "run", "--out", "{new}", "--epochs", 1, "--size", 64)
    compare("`run`, 1,000 photographs at 64×64, one epoch", files, 1000, run)
    scene = command("stats", kept(data / "scene", write_scene), "--max-pixels", _SIDE**2)
    row(
        f"`stats`, a tiled GeoTIFF of 30,000×30,000×4 uint16, in {scene.seconds:.0f} s",
        f"{scene.peak / 1e6:,.0f} MB",
        "",
    )


if __name__ == "__main__":
    main()
