"""Defines the Prometheus metrics that `/metrics` shows."""

from collections.abc import Callable, Iterable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from imagenorm.server import skew
from imagenorm.server.alerts import Alerts
from imagenorm.server.traffic import Traffic


class Metrics(Collector):
    def __init__(self, name: str, traffic: Callable[[], Iterable[Traffic]], alerts: Alerts) -> None:
        """Registers the metrics of the model `name`. `traffic` gives each feature's traffic when it is scraped."""
        self._name, self._traffic, self._alerts = name, traffic, alerts
        registry = self.registry = prometheus.CollectorRegistry()
        for collector in (prometheus.ProcessCollector, prometheus.PlatformCollector, prometheus.GCCollector):
            collector(registry=registry)
        registry.register(self)
        self.parsing, self.predicting, self.encoding = (  # Under KServe's names.
            prometheus.Histogram(f"request_{step}_seconds", text, ["model_name"], registry=registry).labels(name)
            for step, text in (
                ("preprocess", "Time to parse a request"),
                ("predict", "Time in the model"),
                ("postprocess", "Time to write an answer"),
            )
        )
        self._answers = prometheus.Counter(
            "imagenorm_requests_total",
            "Requests for predictions, by HTTP status",
            ["model_name", "code"],
            registry=registry,
        )
        self.version = prometheus.Gauge(
            "imagenorm_model_version", "The version being served", ["model_name"], registry=registry
        ).labels(name)

    def count(self, status: int) -> None:
        self._answers.labels(self._name, int(status)).inc()

    def collect(self) -> Iterator[Metric]:
        """Yields each feature's image counts, channel shifts and skew, whenever Prometheus scrapes them."""
        labels = ["model_name", "feature"]
        images = CounterMetricFamily("imagenorm_images_total", "Images measured", labels=labels)
        window = GaugeMetricFamily("imagenorm_window_images", "Recent images that the shift is of", labels=labels)
        shift = GaugeMetricFamily(
            "imagenorm_channel_shift",
            "Recent mean less training's, in training's standard deviations",
            labels=[*labels, "channel"],
        )
        causes = GaugeMetricFamily(
            "imagenorm_skew", "1 while an alert on this cause is open", labels=[*labels, "cause"]
        )
        watched: set[tuple[str, str]] = set()
        for traffic in self._traffic():
            reading, label_values = traffic.read(), [self._name, traffic.feature.name]
            images.add_metric(label_values, reading.total.images)
            window.add_metric(label_values, reading.recent_images)
            for channel, value in enumerate(reading.shift):
                shift.add_metric([*label_values, str(channel)], value)
            if traffic.feature.training:
                watched |= {(traffic.feature.name, kind) for kind in (skew.BGR, skew.SCALE)}
        raised = self._alerts.update()  # After reading, which judges the pixels that were waiting.
        for key in sorted(watched | raised):
            causes.add_metric([self._name, *key], key in raised)
        yield from (images, window, shift, causes)
