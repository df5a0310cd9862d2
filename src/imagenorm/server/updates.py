"""Polls a folder of model versions, and loads the newest one once its files have stopped changing."""

import logging
import os

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.export import versions
from imagenorm.export.description import EXTRA
from imagenorm.server.model import Model

_log = logging.getLogger("imagenorm")


class Updates:
    def __init__(self, path: str, *, monitored: bool) -> None:
        self._path, self._monitored, self._last_warning = path, monitored, ""
        self.seconds = 1 if files.is_local(path) else 10  # Between polls.
        self._seen = self._tried = self._newest_state()

    def load(self) -> Model:
        """Loads the newest version that can be loaded, and warns of each newer one."""
        failures: list[str] = []
        for folder in versions.find_models(self._path):
            try:
                model = Model(folder, monitored=self._monitored)
            except ImagenormError as error:
                failures.append(str(error))
                continue
            for failure in failures:
                _log.warning("warning: %s The earlier version %s is served instead.", failure, model.version)
            return model
        raise ImagenormError("\n".join([f"{self._path}: holds no version that can be served.", *failures]))

    def newer(self) -> Model | None:
        """Loads a version whose files changed and then stayed the same for two polls (copying takes time), or None."""
        try:
            before, self._seen = self._seen, self._newest_state()
            if self._seen != before or self._seen == self._tried:
                return None
            self._tried = self._seen
            model, self._last_warning = Model(self._seen[0], monitored=self._monitored), ""
            return model
        except Exception as error:  # Whatever is wrong there, the version in memory still works.
            if str(error) != self._last_warning:
                self._last_warning = str(error)
                _log.warning("warning: %s The version in memory is still served.", error)
            return None

    def _newest_state(self) -> tuple[str, list[files.Stamp | None]]:
        folder = versions.find_model(self._path)
        paths = [os.path.join(folder, "saved_model.pb")]
        for part in filter(files.is_folder, (os.path.join(folder, name) for name in ("variables", "assets", EXTRA))):
            paths += [os.path.join(part, name) for name, _ in files.list_folder(part)]
        return folder, files.stamps(paths)
