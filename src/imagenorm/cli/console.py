"""Keeps stdout for results, and stderr for our own progress and warnings."""

import contextlib
import functools
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import IO, Any, TextIO, cast

from imagenorm.errors import ImagenormWarning, escape_controls, safe_text


@contextlib.contextmanager
def console(*, verbose: bool, native_log: IO[bytes] | None = None) -> Iterator[TextIO]:
    """Yields the stream for results. Whatever else is printed goes to stderr, or nowhere."""
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Or Google's client libraries ask a metadata server.
    with contextlib.ExitStack() as restore:
        out = sys.stdout
        if isinstance(out, io.TextIOWrapper):  # A name that the terminal cannot show must not lose the results.
            out.reconfigure(errors="backslashreplace")
        restore.enter_context(warnings.catch_warnings())
        warnings.showwarning = functools.partial(_show_warning, warnings.showwarning if verbose else None)
        if verbose:
            logging.basicConfig(level=logging.INFO, stream=_Filtered(sys.stderr, safe_text))
        else:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            restore.enter_context(_hide_native_logs(native_log))
            restore.enter_context(_drop_library_logs())
        other_output = sys.stderr if verbose else restore.enter_context(open(os.devnull, "w"))
        restore.enter_context(contextlib.redirect_stdout(other_output))
        logger, handler = logging.getLogger("imagenorm"), logging.StreamHandler(sys.stderr)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(handler)
        restore.callback(logger.removeHandler, handler)
        yield cast(TextIO, _Filtered(out, escape_controls))
        out.flush()


class _Filtered(io.TextIOBase):
    """A stream that passes its text through a function on the way to another stream."""

    def __init__(self, stream: TextIO, change: Callable[[str], str]) -> None:
        self._stream, self._change = stream, change

    def write(self, text: str) -> int:
        self._stream.write(self._change(text))
        return len(text)

    def flush(self) -> None:
        if not self._stream.closed:
            self._stream.flush()

    def close(self) -> None:
        """Leaves the wrapped stream open, since its owner flushes and closes it."""


def _show_warning(show_other: Callable[..., None] | None, message: Any, category: type[Warning], *where: Any) -> None:
    """Sends our warnings to our log, where `last_run` can record them, and those of libraries to `show_other`."""
    if issubclass(category, ImagenormWarning):
        logging.getLogger("imagenorm").warning("warning: %s", message)
    elif show_other:
        show_other(message, category, *where)


@contextlib.contextmanager
def _drop_library_logs() -> Iterator[None]:
    """Mutes other libraries' log records as they are created, since libraries set handlers and levels on import."""
    record_factory = logging.getLogRecordFactory()

    def make_muted_record(name: str, *arguments: Any, **options: Any) -> logging.LogRecord:
        record = record_factory(name, *arguments, **options)
        if name != "imagenorm":
            record.levelno = -1
        return record

    logging.setLogRecordFactory(make_muted_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(record_factory)


@contextlib.contextmanager
def _hide_native_logs(log: IO[bytes] | None) -> Iterator[None]:
    """Sends file descriptor 2 to `log` or nowhere, since TensorFlow's C++ writes there before it reads any setting."""
    with open(os.dup(2), "w", buffering=1, errors="backslashreplace") as real_stderr, open(os.devnull, "w") as nowhere:
        os.dup2((log or nowhere).fileno(), 2)
        try:
            with contextlib.redirect_stderr(real_stderr if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(real_stderr.fileno(), 2)
