"""Peak memory and time of whole commands, at one size and at ten times that. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(*arguments: object) -> tuple[float, float]:
    """(peak resident GB, seconds)"""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "imagenorm", *(str(argument).format(out=out) for argument in arguments)]
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(line)}")
    return usage.ru_maxrss * 1024 / 1e9, time.perf_counter() - start


def write(data: Path, images: int) -> None:
    import numpy as np
    import tensorflow as tf
    from workloads import encode, write_files

    for count in (images, 10 * images):
        write_files(data / f"files-{count}", count, 224, "JPEG")
    (data / "flat").mkdir(exist_ok=True)
    for level in range(250):
        stored = encode(np.full((1024, 1024, 3), level, np.uint8), "PNG")
        for copy in range(4):
            (data / "flat" / f"{level}-{copy}.png").write_bytes(stored)
    record = tf.train.Example()
    record.features.feature["image"].bytes_list.value.append(encode(np.full((512, 512, 3), 9, np.uint8), "PNG"))
    for count in (30, 300):
        (data / f"shards-{count}").mkdir(exist_ok=True)
        for shard in range(count):
            with tf.io.TFRecordWriter(str(data / f"shards-{count}" / f"{shard}.tfrecord")) as writer:
                for _ in range(4):
                    writer.write(record.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    data, count = options.data, options.images
    if options.write:
        return write(data, count)
    # Apart, since a child's peak starts from its parent's size.
    subprocess.run([sys.executable, *sys.argv, "--write"], check=True, stderr=subprocess.DEVNULL)

    files, shards = [data / f"files-{n}" for n in (count, 10 * count)], [data / f"shards-{n}" for n in (30, 300)]
    cases = {
        f"`stats`, {count:,} JPEG files of 224×224": ("stats", files, []),
        "`run`, the same, one epoch": ("run", files, ["--out", "{out}", "--epochs", 1]),
        "`stats --per pixel`, 512×512×3 in 30 shards": ("stats", shards, ["--per", "pixel"]),
        "`run --per pixel`, the same": ("run", shards, ["--per", "pixel", "--out", "{out}", "--epochs", 1]),
    }
    print("| | peak | at ten times the data | time | at ten times the data |\n|---|---|---|---|---|")
    for title, (command, sources, flags) in cases.items():
        (small, quick), (large, slow) = (measure(command, source, *flags) for source in sources)
        print(
            f"| {title} | {small:.2f} GB | {large / small - 1:+.0%} | {quick:.0f} s | {slow / quick:.1f}× |", flush=True
        )
    peak, seconds = measure("stats", data / "flat")
    print(f"| `stats`, 1,000 flat PNG files of 1024×1024 | {peak:.2f} GB | | {seconds:.0f} s | |")


if __name__ == "__main__":
    main()
