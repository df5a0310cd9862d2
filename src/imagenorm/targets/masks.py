"""Looks at the first few masks of a source, to tell class ids from shades."""

import contextlib
import itertools
from collections.abc import Iterator

from imagenorm.config import Data
from imagenorm.formats.pixels import Unreadable
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.evidence import Sample, sample_of
from imagenorm.sources.examples import Example

_EXAMPLES, _BYTES = 8, 32 << 20


def first_samples(name: str, data: Data, catalog: Catalog) -> Iterator[tuple[str, Sample]]:
    """Yields the name and a sample of each of the first few masks in the feature `name`."""
    images = {feature: data.feature(feature).stored_as() for feature in catalog.features}
    images[name] = images[name].replace(indices=True, channels=None, interpolation="nearest", alpha="drop", depth=None)
    items = itertools.chain.from_iterable(chunk.read(images) for chunk in catalog.chunks)
    size = 0
    for example in (item for item in itertools.islice(items, _EXAMPLES) if isinstance(item, Example)):
        with contextlib.suppress(Unreadable):  # Ingestion names a damaged file, with its reason.
            yield example.source, sample_of(example.values[name], images[name])
        size += example.size
        if size > _BYTES:
            return
