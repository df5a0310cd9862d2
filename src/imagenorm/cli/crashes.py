"""Runs a command in a child process, so that the parent can tell the user when native code crashes."""

import contextlib
import faulthandler
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from imagenorm.errors import safe_text

EXIT_CODE = 3
_SHOWN_BYTES = 4000
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


def run_in_child(command: Callable[[IO[bytes] | None], int]) -> int:
    """Runs `command` in a child process and returns the exit code, in both the parent and the child.

    `command` gets a file for native logs, whose end is shown if it crashes.
    """
    if not hasattr(os, "fork"):
        return command(None)
    log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - a crash may come as late as the interpreter's exit.
    lifeline, parent_end = os.pipe()
    forwarded = [signal.Signals[name] for name in _FORWARDED]
    signal.pthread_sigmask(signal.SIG_BLOCK, forwarded)
    child = os.fork()
    if not child:
        os.close(parent_end)
        threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _Interrupt())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, forwarded)
        faulthandler.enable(log, all_threads=False)
        return command(log)

    def forward(number: int, _: Any) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    for number in forwarded:
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, forwarded)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -code in forwarded:  # The child died of a forwarded signal, so the parent dies of it too.
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    return code if code >= 0 else _report_crash(signal.Signals(-code), log)


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGKILL)


class _Interrupt:
    """A SIGINT handler that ignores a quick repeat, since Ctrl-C arrives from both the terminal and the parent."""

    last = float("-inf")

    def __call__(self, *_: Any) -> None:
        if time.monotonic() - self.last > 0.5:
            self.last = time.monotonic()
            raise KeyboardInterrupt


def _report_crash(cause: signal.Signals, log: IO[bytes]) -> int:
    if cause == signal.SIGKILL:
        print("imagenorm: was killed, most often for lack of memory. Earlier results are whole.", file=sys.stderr)
        return EXIT_CODE
    log.seek(max(log.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
    print(safe_text(log.read().decode(errors="replace").strip()), file=sys.stderr)
    print(f"imagenorm: crashed in native code ({cause.name}). Please report it with the lines above.", file=sys.stderr)
    return EXIT_CODE
