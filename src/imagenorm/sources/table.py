"""Lists every way to arrange examples. A file goes to the first row that fits it."""

import os

from imagenorm.config import Data
from imagenorm.sources import archives, arrays, folders, manifests, parquet, records
from imagenorm.sources.location import FoundFile, Location
from imagenorm.sources.protocol import Source

SOURCES = [
    Source("arrays", arrays.fits, arrays.list_files),
    Source("manifest", manifests.fits, manifests.list_files, takes_templates=True),
    Source("archives", archives.fits, archives.list_files, takes_templates=True),
    Source("Parquet", parquet.fits, parquet.list_files),
    Source("image files", folders.fits, folders.list_files, takes_templates=True),
    Source("TFRecords", records.fits, records.list_files),
]


class _Unread(Location):
    def head(self, file: FoundFile) -> bytes:
        return b""


def is_data_name(path: str) -> bool:
    """Tells whether a file in a folder would be taken for data by its name alone."""
    file = FoundFile.at(path, (os.path.basename(path),))
    return any(source.fits(file, _Unread(path, Data(data=path), [file])) for source in SOURCES)
