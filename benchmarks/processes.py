"""Times a whole process, as a user waits for it. Linux only."""

import subprocess
import sys
import tempfile
from typing import NamedTuple

# Started from this small process, since a child's peak begins at its parent's size.
_WATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, *sys.argv[2:]]), 0)
cost = time.perf_counter() - start, usage.ru_maxrss * 1024, os.waitstatus_to_exitcode(status)
print(*cost, file=open(sys.argv[1], "w"))
"""


class Cost(NamedTuple):
    seconds: float
    peak: float | None = None  # In bytes.
    error: float | None = None  # The worst relative error of a channel's variance.


def python(*arguments: object, code: int = 0) -> Cost:
    """`{new}` in an argument stands for an empty folder."""
    with tempfile.TemporaryDirectory() as new, tempfile.NamedTemporaryFile("r") as result:
        line = [str(argument).replace("{new}", new) for argument in arguments]
        done = subprocess.run([sys.executable, "-c", _WATCH, result.name, *line], capture_output=True, text=True)
        seconds, peak, status = map(float, result.read().split())
    if status != code:
        sys.exit(f"{' '.join(line)} failed:\n{done.stderr[-3000:]}")
    return Cost(seconds, peak)


def command(*arguments: object, code: int = 0) -> Cost:
    return python("-m", "imagenorm", *arguments, code=code)


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
