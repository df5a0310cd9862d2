"""Times imagenorm beside the best alternative for each job, in one run."""

import argparse
import functools
import json
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import photographs
from photographs import kept
from processes import Cost, command, python, row

HERE = Path(__file__).parent
TRIVIAL_MODEL = """
import keras

def build_model(inputs, outputs):
    centre = [keras.layers.Cropping2D(111), keras.layers.Flatten()]
    return keras.Sequential([keras.Input(inputs), *centre, keras.layers.Dense(outputs[0])])
"""
Timing = Callable[[], Cost]


class Job(NamedTuple):
    title: str
    ours: Timing
    others: dict[str, Timing]


class Jobs:
    def __init__(self, data: Path, photos: Path | None) -> None:
        self._data = data.resolve()
        self._photos = photos or kept(self._data / "photos", lambda folder: photographs.write(folder, 4000))
        self._scratch = tempfile.TemporaryDirectory()

    def _some(self, count: int) -> Path:
        return kept(Path(self._scratch.name, str(count)), lambda folder: photographs.link(folder, self._photos, count))

    def _command(self, title: str, others: dict[str, Timing], *arguments: object, code: int = 0) -> Job:
        return Job(title, functools.partial(command, *arguments, code=code), others)

    def stats(self) -> Iterator[Job]:
        folder = self._some(4000)
        yield self._command("`stats`, 4,000 photographs at their own sizes", _scripts(folder), "stats", folder)

    def resized(self) -> Iterator[Job]:
        folder = self._some(20_000)
        yield self._command(
            "`stats --size 224`, 20,000 photographs", _scripts(folder, 224), "stats", folder, "--size", 224
        )

    def small(self) -> Iterator[Job]:
        folder = kept(self._data / "small", lambda folder: photographs.write(folder, 30_000, [(32, 32)], "png"))
        yield self._command("`stats`, 30,000 PNG files of 32×32", _scripts(folder), "stats", folder)

    def start(self) -> Iterator[Job]:
        one, saved, empty = self._some(1), Path(self._scratch.name, "a.json"), self._some(0)
        script = {"OpenCV script, one photograph": _scripts(one)["OpenCV script"]}
        command("stats", one, "--out", saved)
        yield self._command("`stats`, one photograph", script, "stats", one)
        yield Job("`inspect`, one photograph", lambda: command("inspect", one), script)
        yield self._command("`compare`, two saved files", script, "compare", saved, saved)
        yield self._command("refusing an empty folder", script, "stats", empty, code=2)

    def prescale(self) -> Iterator[Job]:
        folder = kept(self._data / "large", lambda folder: photographs.write(folder, 100, [(4000, 3000)]))
        plain = functools.partial(command, "stats", folder, "--size", 224)
        title = "`stats --size 224 --prescale`, 100 photographs of 12 megapixels"
        yield Job(title, lambda: plain("--prescale"), {"without `--prescale`": plain})

    def run(self) -> Iterator[Job]:
        folder = Path(self._scratch.name)
        (folder / "model.py").write_text(TRIVIAL_MODEL)
        (folder / "run.yaml").write_text(json.dumps({"data": str(self._some(2000)), "train": {"model": "model.py"}}))

        def run(*, anew: bool) -> Cost:
            if anew:
                shutil.rmtree(folder / "out", ignore_errors=True)
            return command("run", folder / "run.yaml", "--out", folder / "out")

        for title, anew in (("`run`, 2,000 photographs, 10 epochs of a trivial model", True), ("`run` again", False)):
            yield Job(title, functools.partial(run, anew=anew), {})

    def arrays(self) -> Iterator[Job]:
        for name in ("uint8", "uint16", "float32"):
            ours, keras, reduce = (self._inside(x, name) for x in ("statistics", "keras_adapt", "dataset_reduce"))
            others = {"Keras `adapt`": keras, "`Dataset.reduce`": reduce}
            if name == "float32":
                others["`percentiles=False`"] = self._inside("without_percentiles", name)
            yield Job(f"`statistics`, 10,000 {name} arrays †", ours, others)

    def component(self) -> Iterator[Job]:
        ours, stock = (self._inside(name, "photos") for name in ("image_transform", "stock_component"))
        yield Job("`ImageTransform`, 10,000 photographs to 224×224 †", ours, {"stock `Transform`": stock})

    def feed(self) -> Iterator[Job]:
        timing = functools.partial(self._reported, "feeding.py")
        for title, ours, name, other in (
            ("`dataset`, the first epoch of 4,000 photographs", "first_epoch", "tf.data by hand", "by_hand"),
            ("`dataset(cache=True)`, a later epoch", "cached_epoch", "`image_dataset_from_directory`", "keras_epoch"),
            ("`preprocess` of an export, 500 requests of one photograph", "served", "a plain graph", "plain_graph"),
        ):
            yield Job(f"{title} †", timing(ours, self._some(4000)), {name: timing(other, self._some(4000))})

    def preprocessor(self) -> Iterator[Job]:
        ours, pillow = (self._reported("feeding.py", way, self._some(2000)) for way in ("in_numpy", "with_pillow"))
        yield Job("`preprocessor`, 2,000 photographs to 224×224 †", ours, {"Pillow and NumPy": pillow})

    def _inside(self, contender: str, workload: str) -> Timing:
        return self._reported("contenders.py", contender, workload, self._data, self._some(10_000))

    def _reported(self, script: str, *arguments: object) -> Timing:
        """Returns the timing that a script takes within its process, after the imports."""

        def timing() -> Cost:
            result = Path(self._scratch.name, "result.json")
            python(HERE / script, *arguments, result)
            return Cost(**json.loads(result.read_text()))

        return timing


def _scripts(folder: Path, *side: int) -> dict[str, Timing]:
    script = functools.partial(python, HERE / "scripts.py")
    return {f"{name} script": functools.partial(script, name.lower(), folder, *side) for name in ("OpenCV", "Pillow")}


def _cell(costs: list[Cost], ours: list[Cost] | None = None) -> str:
    seconds, first = statistics.median(cost.seconds for cost in costs), costs[0]
    details = [
        *([f"**{seconds / statistics.median(cost.seconds for cost in ours):.2f}×**"] if ours else []),
        *([f"{first.peak / 1e6:,.0f} MB"] if first.peak else []),
        *([] if first.error is None else [f"error {first.error:.0e}"]),
    ]
    return ", ".join([f"{seconds:.3g} s", *details])


def main() -> None:
    os.environ |= {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
    names = [name for name in vars(Jobs) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--photos", type=Path, metavar="DIR", help="JPEG files of your own")
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"), help="where 7 GB of data are kept")
    options = parser.parse_args()
    jobs = Jobs(options.data, options.photos)
    row("job", "imagenorm", "alternatives")
    row(*["---"] * 3)
    for job in (job for name in options.only for job in getattr(jobs, name)()):
        # In turns, so that a slow spell hits all alike.
        rounds = [[timing() for timing in (job.ours, *job.others.values())] for _ in range(options.repeats)]
        ours, *others = map(list, zip(*rounds, strict=True))
        beside = (f"{name}: {_cell(costs, ours)}" for name, costs in zip(job.others, others, strict=True))
        row(job.title, _cell(ours), "<br>".join(beside))


if __name__ == "__main__":
    main()
