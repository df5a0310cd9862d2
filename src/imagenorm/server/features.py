"""Reads from an export the images that it takes: how each is decoded, and its training statistics."""

import dataclasses
import os
from collections.abc import Sequence

from imagenorm import files
from imagenorm.config import IMAGE
from imagenorm.core import storage
from imagenorm.core.kernel import MeasureSettings
from imagenorm.core.options import Image
from imagenorm.core.statistics import Statistics
from imagenorm.data import normalizer_files
from imagenorm.export.description import EXTRA, FILE_NAME, Description
from imagenorm.measure.comparison import by_channel


@dataclasses.dataclass(frozen=True)
class ServedImage:
    key: str  # In the stored examples.
    name: str  # In the run's statistics.json.
    input_name: str  # In the signatures.
    image: Image
    measure: MeasureSettings
    training: Statistics | None  # None unless training measured the whole decoded image, as the server does.


def read_features(folder: str) -> list[ServedImage]:
    """Returns the image features that an export takes, or an empty list for a SavedModel that is not ours."""
    extra = os.path.join(folder, EXTRA)
    if not files.exists(os.path.join(extra, FILE_NAME)):
        return []
    description = Description.load(extra)
    saved = normalizer_files.read_if_present(extra)
    statistics_path = os.path.join(extra, storage.FILE_NAME)
    saved_statistics = storage.StatisticsFile.load(statistics_path).features if files.exists(statistics_path) else {}
    features: list[ServedImage] = []
    for key in (key for key in description.served_keys if key in description.images):
        image = description.with_spacing(key)
        name = next((name for name in description.inputs if key in description.needs[name]), key)
        fitted = description.fitted(name, saved)
        if saved and not fitted and len(description.needs) == 1 and saved.names() == description.direct:
            fitted = saved.select(None)  # Up to 0.2.0, an export did not record which fitted feature it applies.
        training = (fitted and fitted.statistics) or saved_statistics.get(name) or saved_statistics.get(key)
        if fitted and (fitted.feature.mask or fitted.feature.source != fitted.feature.path):
            training = None  # The statistics are of a masked region, or of another image.
        per = "global" if training and training.per == "global" else "channel"
        if training and len(by_channel(training).mean) != (1 if per == "global" else image.pixel_channels):
            training = None
        nodata = image.nodata if fitted is None or fitted.feature.spec.nodata is None else fitted.feature.spec.nodata
        # Percentiles come free with 8- and 16-bit integers, and would cost more than a model with the rest.
        measure = MeasureSettings(image.pixel_layout, per, nodata, percentiles=False)
        name = key if name in (feature.name for feature in features) else name
        features.append(ServedImage(key, name, description.input_names(encoded=False)[key], image, measure, training))
    return features


def feature_of(input_name: str, features: Sequence[ServedImage]) -> ServedImage | None:
    name = input_name.removesuffix("_bytes")
    if len(features) == 1 and name in (IMAGE, "examples"):
        return features[0]
    return next((feature for feature in features if feature.input_name in (name, input_name)), None)
