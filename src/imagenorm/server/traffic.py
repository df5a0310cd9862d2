"""Keeps running statistics of the pixels that the server is sent, and reports clients that show skew."""

import collections
import dataclasses
import threading
from typing import NamedTuple

import numpy as np

from imagenorm.core import conditions
from imagenorm.core.accumulator import Accumulator, Batch
from imagenorm.core.moments import Array
from imagenorm.core.statistics import Statistics
from imagenorm.measure.comparison import by_channel
from imagenorm.server import skew
from imagenorm.server.alerts import Alerts
from imagenorm.server.features import ServedImage
from imagenorm.server.tap import TappedPixels

# Measuring costs about a millisecond however few the pixels, so small requests are queued and measured together.
MEASURE_SECONDS = 0.5
_WAITING_BYTES = 8 << 20
_NEWCOMER_IMAGES = 50  # A new client is judged after each so many, without waiting.
_CLIENTS = 256


@dataclasses.dataclass
class _Sender:
    clues: Array | None = None
    images: int = 0

    def add(self, judge: skew.Judge, clues: Array) -> skew.Cause | None:
        """Adds the clues of new images, and returns the cause of any skew in the sender's latest images."""
        self.images += len(clues)
        self.clues = (clues if self.clues is None else np.vstack([self.clues, clues]))[-skew.WINDOW :].copy()
        return judge.cause(self.clues)


class Reading(NamedTuple):
    total: Statistics
    recent_images: int
    shift: Array  # Of each channel's recent mean, in training's standard deviations. Empty if either is unknown.


class Traffic:
    """The running statistics and skew checks of one image feature. Any thread may call its methods."""

    def __init__(self, feature: ServedImage, alerts: Alerts) -> None:
        self._adding, self._measuring = threading.Lock(), threading.RLock()
        self._waiting: dict[str, list[TappedPixels]] = {}
        self._waiting_bytes = self._waiting_images = 0
        self._recent: collections.deque[tuple[int, Array, Array]] = collections.deque()  # Images, counts, sums.
        self._alerts = alerts
        self.follow(feature)
        image = feature.image
        shape = (0, *[1] * (len(image.pixel_layout) - 1), image.pixel_channels)
        self._total = self._statistics([TappedPixels(np.zeros(shape, image.pixel_dtype), mask=None)])

    def follow(self, feature: ServedImage) -> None:
        """Compares traffic with the training statistics of this version of the feature from now on."""
        with self._measuring:
            self.feature, training = feature, feature.training
            is_real = training is not None and not training.is_complex and not training.empty.all()
            self._judge = skew.Judge(training, feature.measure.nodata) if training and is_real else None
            self._clients: collections.OrderedDict[str, _Sender] = collections.OrderedDict()
            self._everyone = _Sender()

    def add(self, client: str, pixels: TappedPixels) -> None:
        with self._adding:
            self._waiting.setdefault(client, []).append(pixels)
            self._waiting_bytes += pixels.values.nbytes
            self._waiting_images += len(pixels.values)
            sender = self._clients.get(client)
            is_new = self._judge is not None and (sender is None or sender.images < skew.WINDOW)
            is_due = self._waiting_bytes >= _WAITING_BYTES or (is_new and self._waiting_images >= _NEWCOMER_IMAGES)
        if is_due:
            self.measure()

    def measure(self) -> None:
        """Adds the queued pixels to the statistics, checks them for skew, and frees them."""
        with self._measuring:
            with self._adding:
                waiting, self._waiting = self._waiting, {}
                self._waiting_bytes = self._waiting_images = 0
            if not waiting:
                return
            joined = {client: _concatenate_by_size(batches) for client, batches in waiting.items()}
            part = self._statistics([batch for batches in joined.values() for batch in batches])
            self._total = self._total.merge(part)
            self._recent.append((part.images, part.count.ravel(), part.sum.ravel().astype(np.complex128)))
            while sum(images for images, *_ in self._recent) - self._recent[0][0] >= skew.WINDOW:
                self._recent.popleft()
            if self._judge is not None:
                self._check_for_skew(self._judge, joined)

    def _statistics(self, batches: list[TappedPixels]) -> Statistics:
        accumulator = Accumulator(self.feature.name, self.feature.measure, threaded=False)
        for values, mask in batches:
            accumulator.add(Batch(values, None if mask is None else np.broadcast_to(mask, values.shape)))
        statistics = accumulator.finish()
        assert statistics is not None
        return statistics

    def _check_for_skew(self, judge: skew.Judge, sent: dict[str, list[TappedPixels]]) -> None:
        new_clues = []
        for client, batches in sent.items():
            latest = slice(-skew.WINDOW, None)
            new_clues.append(np.vstack([judge.clues(x[latest], None if m is None else m[latest]) for x, m in batches]))
            sender = self._clients.setdefault(client, _Sender())
            self._clients.move_to_end(client)
            if cause := sender.add(judge, new_clues[-1]):
                self._alerts.report(self.feature.name, cause, client)
            if len(self._clients) > _CLIENTS:
                self._clients.popitem(last=False)
        # Many clients may each send too few images to be judged alone.
        if cause := self._everyone.add(judge, np.vstack(new_clues)):
            self._alerts.report(self.feature.name, cause, None)

    def read(self) -> Reading:
        """Measures any queued pixels, and returns the totals and the recent shift."""
        with self._measuring:
            self.measure()
            images, shift = 0, np.zeros(0)
            if self._recent:
                images, count, total = map(sum, zip(*self._recent, strict=True))
                shift = self._shift(np.asarray(count), np.asarray(total))
            totals = self._total.measured_under(conditions.from_image(self.feature.image))
            return Reading(totals, images, shift)

    def _shift(self, count: Array, total: Array) -> Array:
        """Returns each channel's mean less training's, in training's standard deviations, as `compare` does."""
        if self.feature.training is None:
            return np.zeros(0)
        trained = by_channel(self.feature.training)
        with np.errstate(invalid="ignore", divide="ignore"):
            gap = total / count - trained.mean
        return (np.abs(gap) if self._total.is_complex else gap.real) / np.where(trained.std > 0, trained.std, 1)


def _concatenate_by_size(batches: list[TappedPixels]) -> list[TappedPixels]:
    """Concatenates the batches into one batch for each size of image."""
    by_size = collections.defaultdict(list)
    for batch in batches:
        by_size[batch.values.shape[1:]].append(batch)
    return [
        TappedPixels(*(parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts) for parts in columns))
        for columns in (zip(*alike, strict=True) for alike in by_size.values())
    ]
