"""Times imagenorm beside its peers, in one run. Every timing has a process of its own, and leaves out imports."""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

CONTENDERS = {
    "floor": "read and decode only",
    "statistics": "`imagenorm.statistics`",
    "keras_adapt": "Keras `Normalization.adapt`",
    "dataset_reduce": "`Dataset.reduce` in float64",
    "torch_loader": "PyTorch `DataLoader` loop",
    "image_transform": "`ImageTransform`",
    "stock_tft": "stock tf.Transform",
    "stock_component": "stock TFX `Transform`",
    "apply_ours": "applying a `Normalizer`",
    "apply_keras": "applying Keras `Normalization`",
}
RATIOS = [
    ("stock_tft", "image_transform"),
    ("stock_component", "image_transform"),
    ("image_transform", "floor"),
    ("keras_adapt", "statistics"),
    ("statistics", "floor"),
    ("apply_keras", "apply_ours"),
]


def time_here(contender: str, workload: str, folder: Path, scratch: str) -> tuple[float, Any]:
    for stream in (1, 2):  # The libraries' logs.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    tempfile.tempdir = scratch
    import contenders
    from workloads import WORKLOADS

    work = getattr(contenders, contender)(WORKLOADS.get(workload), folder)
    for path in filter(Path.is_file, folder.rglob("*")):
        path.read_bytes()  # So that all find the data in the page cache.
    start = time.perf_counter()
    variance = work()
    seconds = time.perf_counter() - start
    variance = variance() if callable(variance) else variance
    return seconds, None if variance is None else np.ravel(variance)


def time_apart(contender: str, workload: str, folder: Path) -> tuple[float, Any]:
    """In a fork of a process that has done the imports and nothing else."""
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(time_here, contender, workload, folder, scratch).result()
        except Exception as error:  # A peer may run out of memory.
            print(f"{contender} failed on {workload}: {error!r:.600}", file=sys.stderr)
            return float("nan"), None


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def ratio(slow: list[float], fast: list[float]) -> str:
    """Of the medians; in brackets, the least and the greatest within a round."""
    rounds = [one / other for one, other in zip(slow, fast, strict=False)]
    spread = f" ({min(rounds):.1f} to {max(rounds):.1f})" if len(rounds) > 1 else ""
    return f"{statistics.median(slow) / statistics.median(fast):.2f}×{spread}"


def compare_peers(options: argparse.Namespace) -> None:
    from workloads import WORKLOADS

    names = [name for name in options.workloads if name in WORKLOADS]
    chosen = [name for name in options.contenders if name != "torch_loader" or importlib.util.find_spec("torch")]
    seconds, errors = {}, {}
    for name in names:
        folder, truth = WORKLOADS[name].write(options.data, options.images)
        for repeat in range(options.repeats):  # In turns, so that a slow spell hits all alike.
            for contender in chosen:
                if not (repeat and contender in options.once):
                    took, variance = time_apart(contender, name, folder)
                    print(f"{name} {contender}: {took:.2f} s", file=sys.stderr)
                    seconds.setdefault((contender, name), []).append(took)
                    errors[contender, name] = "" if variance is None else f" ({np.abs(variance / truth - 1).max():.0e})"
    medians = {key: statistics.median(times) for key, times in seconds.items()}
    row(f"seconds for {options.images:,} images (worst relative error of the variance)", *names)
    row(*["---"] * (1 + len(names)))
    for contender in chosen:
        row(CONTENDERS[contender], *(f"{medians[contender, name]:.1f}{errors[contender, name]}" for name in names))
    for slow, fast in RATIOS:
        if {slow, fast} <= set(chosen):
            ratios = (ratio(seconds[slow, name], seconds[fast, name]) for name in names)
            row(f"{CONTENDERS[slow]} ÷ {CONTENDERS[fast]}", *ratios)


def compare_small_files(options: argparse.Namespace) -> None:
    from workloads import write_files

    folder = write_files(options.data / f"small-{3 * options.images}", 3 * options.images, 28, "PNG", grey=True)
    runs = [[time_apart(name, "", folder) for name in ("stats_command", "pillow_loop")] for _ in range(options.repeats)]
    ours, theirs = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
    gap = abs(runs[0][0][1][0] / runs[0][1][1][0] - 1)
    print(f"\n{3 * options.images:,} 28×28 PNG files: `imagenorm stats` {ours:.1f} s, a Pillow and NumPy loop", end="")
    print(f" {theirs:.1f} s ({theirs / ours:.2f}×); their variances differ by {gap:.0e}")


def compare_start_up(options: argparse.Namespace) -> None:
    def once(*arguments: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], capture_output=True)
        return time.perf_counter() - start

    config = options.data / "misspelt.yaml"
    config.write_text("data: x\nnormalise: {}")
    lines = [("-c", "pass"), ("-m", "imagenorm", "--help"), ("-m", "imagenorm", "run", str(config))]
    bare, helping, erring = np.median([[once(*line) for line in lines] for _ in range(21)], axis=0)
    print(
        f"\nAgainst `python -c pass` ({bare * 1000:.0f} ms): "
        f"--help {helping / bare:.1f}×, a config error {erring / bare:.1f}×"
    )


def main() -> None:
    os.environ |= {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--once", nargs="+", choices=CONTENDERS, default=[], help="slow peers to time only once")
    parser.add_argument("--workloads", nargs="+", default=["jpeg", "uint8", "uint16", "float32", "small", "start"])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"), help="where 9 GB of data are kept")
    options = parser.parse_args()
    # PyTorch comes first, if it is there, or its native libraries clash with TensorFlow's.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    multiprocessing.set_forkserver_preload(
        ["torch", "contenders", "imagenorm.tfx", "imagenorm.data.fit", "imagenorm.cli.commands"]
    )
    options.data.mkdir(parents=True, exist_ok=True)
    if set(options.workloads) - {"small", "start"}:
        compare_peers(options)
    if "small" in options.workloads:
        compare_small_files(options)
    if "start" in options.workloads:
        compare_start_up(options)


if __name__ == "__main__":
    main()
