"""Repeats the output of the last `imagenorm run` if nothing has changed, without loading TensorFlow or TFX."""

import hashlib
import io
import json
import logging
import os
import sys
from typing import Any, TextIO

from imagenorm import files, gc_freeze
from imagenorm.cli.data_summary import DataSummary
from imagenorm.cli.printing import print_result
from imagenorm.config import Config
from imagenorm.files import tree
from imagenorm.resolve import ResolvedData, resolve
from imagenorm.usercode import UserCode
from imagenorm.usercode.origins import own_version

_FILE_NAME = f"{files.OUTPUT_MARKER}.last-run"
_IMPORT_FOLDERS = tuple(sys.path)  # Loading TFX adds to the list.
_log = logging.getLogger("imagenorm")


def repeat_or_run(config: Config, out: TextIO, *, force: bool) -> int:
    """Runs the pipeline or repeats what the last run printed. Returns the exit code, 1 if nothing was pushed."""
    path = os.path.join(files.work_folder(files.absolute(config.out or "")), _FILE_NAME)
    resolved = resolve(config)
    inputs = _digest_of_inputs(resolved)  # Before any step reads them, so that the next run sees a change meanwhile.
    record = None if force else _load(path, inputs)
    if record is None:
        recorder = _MessageRecorder()
        _log.addHandler(recorder)
        try:
            record = {"inputs": inputs, "messages": recorder.messages, **_run(resolved, force=force)}
        finally:
            _log.removeHandler(recorder)
        files.write(path, json.dumps(record))
    else:
        for level, message in record["messages"]:
            _log.log(level, "%s", message)
    out.write(record["printed"])
    return record["code"]


def _run(resolved: ResolvedData, *, force: bool) -> dict[str, Any]:
    """Logs a summary of the data and runs the pipeline. Returns the outputs' stamps, the text and the exit code."""
    training_data = resolved.for_training()
    summary = DataSummary.of(training_data, thorough=False)
    for line in summary.lines():
        _log.info("%s", line, extra={"before_steps": True})
    summary.warn()
    _log.info("Loading TFX", extra={"transient": True})
    with gc_freeze.loading("tfx"):
        from imagenorm.tfx import local_runner

    result, printed = local_runner.run(training_data, force=force), io.StringIO()
    print_result(result, printed)
    return {"outputs": result.stamps, "printed": printed.getvalue(), "code": int(result.model is None)}


def _load(path: str, inputs: str) -> dict[str, Any] | None:
    """Returns the record, if it is of these inputs and every output is as that run left it."""
    try:
        record = json.loads(files.read_bytes(path))
        unchanged = (tree.digest_of_stamps(name) == stamp for name, stamp in record["outputs"].items())
        return record if record["inputs"] == inputs and all(unchanged) else None
    except (OSError, ValueError, KeyError, TypeError):  # The full run makes a new one, or names the problem.
        return None


def _digest_of_inputs(resolved: ResolvedData) -> str:
    """Returns a hash of the data, the config, the user's code, our environment variables and the installed software."""
    config = resolved.config
    installed = {name for folder in _IMPORT_FOLDERS if os.path.isdir(folder) for name in os.listdir(folder)}
    code = [(config.preprocessing_fn, "preprocessing_fn"), config.train.code]
    reference = config.drift and config.drift.reference
    inputs = [
        resolved.fingerprint,
        [files.absolute(path) for path in (config.data, config.out or "")],
        [UserCode.find(name, default).to_json() for name, default in code if name],
        reference and tree.digest_of_stamps(reference),
        sorted(item for item in os.environ.items() if item[0].startswith("IMAGENORM_")),
        [sys.version, own_version(), sorted(name for name in installed if name.endswith(".dist-info"))],
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


class _MessageRecorder(logging.Handler):
    """Records what a run logs, as it would log it with every step cached. Transient records are left out."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[tuple[int, str]] = []
        self._step_began = 0

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "step"):  # A step has ended. Its warnings are kept, and its progress lines dropped.
            warned = [item for item in self.messages[self._step_began :] if item[0] >= logging.WARNING]
            self.messages[self._step_began :] = [*warned, (logging.INFO, f"{record.step}: cached")]
            self._step_began = len(self.messages)
        elif not hasattr(record, "transient"):
            self.messages.append((record.levelno, record.getMessage()))
            if hasattr(record, "before_steps"):
                self._step_began = len(self.messages)
