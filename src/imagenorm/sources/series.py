"""Gathers the slices of each scan, and leaves out the localizers and other objects that were exported with them."""

import collections
import os
from collections.abc import Mapping

from imagenorm.config import Data
from imagenorm.formats.protocol import StudyRole
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import grouped
from imagenorm.sources.protocol import Listing


def with_series(
    found: list[FoundFile], roles: Mapping[str, StudyRole], data: Data, listing: Listing
) -> list[FoundFile]:
    """Replaces each scan's slices with one file, named after their folder if they have it to themselves.

    `roles` has the role of each file that belongs to a study, by its path.
    """
    if not roles:
        return found
    groups = grouped(found, lambda file: roles.get(file.path, StudyRole()).series or file.path).values()
    merged = [group[0]._replace(series=tuple(f.path for f in group)) if group[1:] else group[0] for group in groups]
    merged = _without_companions(merged, roles, data, listing)
    images_in = collections.Counter(os.path.dirname(file.relative) for file in merged)
    return [
        _as_folder(file) if file.series and file.folders and images_in[os.path.dirname(file.relative)] == 1 else file
        for file in merged
    ]


def _as_folder(file: FoundFile) -> FoundFile:
    return file._replace(
        source=os.path.dirname(file.source),
        folders=file.folders[:-1],
        stem=file.folders[-1],
        unpacked=(*map(os.path.dirname, file.unpacked), *file.unpacked),
    )


def _without_companions(
    found: list[FoundFile], roles: Mapping[str, StudyRole], data: Data, listing: Listing
) -> list[FoundFile]:
    """Keeps, of the files that a feature may take, those of the lowest rank. So a template can still name a dose."""
    scans = [file for file in found if file.path in roles]
    if not any(roles[file.path].rank for file in scans):
        return found
    wanted = set()
    for templates in [feature.templates for feature in data.features.values()] if data.has_templates else [[]]:
        fitting = [
            file.path
            for file in scans
            if not templates or any(template.match(path) is not None for template in templates for path in _names(file))
        ]
        lowest = min((roles[path].rank for path in fitting), default=0)
        wanted |= {path for path in fitting if roles[path].rank == lowest}
    kept = []
    for file in found:
        role = roles.get(file.path, StudyRole())
        if role.rank and file.path not in wanted:
            listing.passed_over += file.passed_over(f"it is {role.kind} beside the scans")
        else:
            kept.append(file)
    return kept


def _names(file: FoundFile) -> tuple[str, ...]:
    """Returns the paths that a template may match, whether or not a series will go by its folder."""
    return _as_folder(file).spellings if file.series and file.folders else file.spellings
