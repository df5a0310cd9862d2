"""Decides when skew is reported. The log and the `imagenorm_skew` gauge both follow it, so they cannot disagree."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable

from imagenorm.server.skew import Cause

_HOLD_SECONDS = 600  # Far longer than a scrape's interval, so that Prometheus also sees a short burst.
_NAMED_CLIENTS = 256
_log = logging.getLogger("imagenorm")


@dataclasses.dataclass
class _Alert:
    seen_at: float
    named_since: float
    named: set[str | None] = dataclasses.field(default_factory=set)


class Alerts:
    """The open alerts, by feature and kind of cause. Each opens and ends with a line in the log.

    Any thread may call its methods.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.RLock()
        self._open: dict[tuple[str, str], _Alert] = {}

    def report(self, feature: str, cause: Cause, client: str | None, *, is_refused: bool = False) -> None:
        """Opens or prolongs an alert, and names each client once in ten minutes.

        None stands for the traffic as a whole, which is named only if no client has been.
        """
        with self._lock:
            now = self._clock()
            alert = self._open.setdefault((feature, cause.kind), _Alert(now, now))
            alert.seen_at = now
            if now - alert.named_since >= _HOLD_SECONDS:
                alert.named_since, alert.named = now, set()
            if client not in alert.named and len(alert.named) < (1 if client is None else _NAMED_CLIENTS):
                alert.named.add(client)
                who = "The traffic as a whole" if client is None else f"The client {client}"
                state = "refused" if is_refused else "unlike training"
                _log.warning(f"warning: {feature}: {who} is {state}. Likely cause: {cause.text}")

    def update(self) -> set[tuple[str, str]]:
        """Ends the alerts whose cause has passed, and returns the feature and the kind of each other one."""
        with self._lock:
            for key in [key for key, alert in self._open.items() if self._clock() - alert.seen_at >= _HOLD_SECONDS]:
                self._end(*key, "no client has shown it for ten minutes")
            return set(self._open)

    def end_all(self, reason: str) -> None:
        with self._lock:
            for key in list(self._open):
                self._end(*key, reason)

    def _end(self, feature: str, kind: str, reason: str) -> None:
        del self._open[feature, kind]
        _log.info(f"{feature}: The skew alert {kind!r} has ended: {reason}.")
