"""The core that every protocol calls: the served model, the thread pools that run it, and its traffic statistics."""

import functools
import logging
from collections.abc import Callable
from http import HTTPStatus

import tensorflow as tf

from imagenorm.core import storage
from imagenorm.errors import ImagenormError
from imagenorm.server import skew
from imagenorm.server.alerts import Alerts
from imagenorm.server.limits import LARGE_ANSWER_BYTES, LARGE_PIXELS, Lane, Limits, Refusal, too_large, unavailable
from imagenorm.server.metrics import Metrics
from imagenorm.server.model import Model
from imagenorm.server.pixel_budget import count_pixels
from imagenorm.server.tensors import Answer, Call, UnitRange
from imagenorm.server.traffic import Traffic
from imagenorm.threads import core_count

THREADS = min(max(core_count(), 2), 8)
_JSON_BYTES = {True: 20, False: 4}  # Of a float, and of an integer, with its comma.
_log = logging.getLogger("imagenorm")


class Service:
    def __init__(self, name: str, model: Model, limits: Limits, *, monitored: bool) -> None:
        self.name, self.limits, self.monitored = name, limits, monitored
        self.traffic: dict[str, Traffic] = {}
        self.alerts = Alerts()
        self.metrics = Metrics(name, lambda: self.traffic.values(), self.alerts)
        self._ordinary = Lane("requests", threads=THREADS, queue=256)
        self._large = Lane("large requests", threads=1, queue=16)
        self.switch_to(model)

    def switch_to(self, model: Model) -> None:
        """Serves `model` from now on, and keeps the traffic totals of features whose pixels mean the same.

        Requests under way finish on the model that they began with.
        """
        traffic = {}
        for feature in model.features if self.monitored else ():
            previous = self.traffic.get(feature.key)
            if previous and (previous.feature.image, previous.feature.measure) == (feature.image, feature.measure):
                previous.follow(feature)
                traffic[feature.key] = previous
            else:
                traffic[feature.key] = Traffic(feature, self.alerts)
        self.traffic, self.model = traffic, model
        self.alerts.end_all("another version of the model is served")
        self.metrics.version.set(int(model.version))

    def find(self, name: str, version: str | None = None) -> Model:
        model = self.model
        if name != self.name:
            message = f"Model with name {name:.80} does not exist. This server has {self.name}."
            raise Refusal(HTTPStatus.NOT_FOUND, message)
        if version and version.lstrip("0") != model.version.lstrip("0"):
            message = f"Version {version:.80} is not being served. Ask for {model.version}, or name none."
            raise Refusal(HTTPStatus.NOT_FOUND, message)
        return model

    async def answer(
        self, model: Model, parse: Callable[[Model, Limits], Call], client: str, *, is_long: bool
    ) -> Answer:
        """Parses a request, predicts and returns the encoded response. `is_long` says that parsing alone is slow."""

        def answer_or_defer() -> Answer | Call:
            call, is_large = self._admit(model, parse, client)
            # A small one is answered at once, since passing between threads costs as much as its prediction.
            return call if is_large and not is_long else self._predict(call, client)

        try:
            result = await (self._large if is_long else self._ordinary).run(answer_or_defer)
            if isinstance(result, Call):
                return await self._large.run(functools.partial(self._predict, result, client))
            return result
        except (MemoryError, tf.errors.ResourceExhaustedError):
            raise unavailable("The server is out of memory for this request") from None

    def _admit(self, model: Model, parse: Callable[[Model, Limits], Call], client: str) -> tuple[Call, bool]:
        """Parses a request and checks it against the limits. Returns the call, and whether it is large."""
        with self.metrics.parsing.time():
            try:
                call = parse(model, self.limits)
            except UnitRange as error:
                cause = skew.Cause(skew.SCALE, "a factor of 255, 0 to 1 for 0 to 255. Send stored pixels.")
                self.alerts.report(error.input_name, cause, client, is_refused=True)
                raise
            call.inputs.update(call.signature.reshape_inputs(call.inputs))
            pixels = count_pixels(model, call.signature, call.inputs, self.limits)
        count = max(map(len, call.inputs.values()), default=1)
        specs = [spec for spec in call.signature.outputs.values() if spec.shape.rank]
        sizes = [(count * (spec.shape[1:].num_elements() or 0), spec.dtype) for spec in specs]
        answer_bytes = self._check_answer(call, sizes)
        return call, pixels > LARGE_PIXELS or answer_bytes > LARGE_ANSWER_BYTES

    def _check_answer(self, call: Call, sizes: list[tuple[int, tf.DType]]) -> int:
        """Returns about how many bytes outputs of these counts and dtypes take, and refuses too large an answer."""
        total = 0
        for values, dtype in sizes:
            in_json = _JSON_BYTES[dtype.real_dtype.is_floating] * (1 + dtype.is_complex)
            total += values * (in_json if call.answers_in_json else dtype.size)
        if total > self.limits.held_bytes:
            raise too_large(
                f"The answer would take about {total:,} bytes, over the limit of {self.limits.held_bytes:,}. "
                "Send fewer instances, or raise --max-request-bytes."
            )
        return total

    def _predict(self, call: Call, client: str) -> Answer:
        with self.metrics.predicting.time():
            outputs, decoded = call.signature(call.inputs)
        for name, pixels in decoded.items():
            feature = call.signature.features[name]
            traffic = self.traffic.get(feature.key)
            if traffic and (traffic.feature is feature or traffic.feature.image == feature.image):
                traffic.add(client, pixels)
        self._check_answer(call, [(outputs[name].size, spec.dtype) for name, spec in call.signature.outputs.items()])
        with self.metrics.encoding.time():
            return call.encode(outputs)

    def statistics(self) -> str:
        """Returns the statistics of the traffic so far, as the text of a statistics.json."""
        if not self.traffic:
            reason = "The model does not describe its images" if self.monitored else "The server has --no-statistics"
            raise Refusal(HTTPStatus.NOT_FOUND, f"{reason}, so none are measured.")
        features = {traffic.feature.name: traffic.read().total for traffic in self.traffic.values()}
        return storage.to_text(storage.StatisticsFile(features).document(storage.Arrays()))


def client_name(address: str | None, agent: str | None) -> str:
    """Returns a client's name for the log. The user agent is quoted, since the client chooses that text."""
    return f"{address} ({agent[:80]!r})" if agent else str(address)


def status_of(error: Exception) -> tuple[HTTPStatus, str]:
    """Returns the HTTP status and the message to answer an error with. An unexpected error is logged."""
    if isinstance(error, ImagenormError):
        return getattr(error, "status", HTTPStatus.BAD_REQUEST), str(error)
    _log.error("A request failed.", exc_info=error)
    return HTTPStatus.INTERNAL_SERVER_ERROR, f"The server failed ({type(error).__name__}). Its log has the details."
