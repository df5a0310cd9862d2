"""Proposes path templates from the names of files and from a few of their pixels, or stops if two readings are open."""

import collections
import json
import re

from imagenorm.config import IMAGE
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats import recognition
from imagenorm.sources import divisions, pooling
from imagenorm.sources import layout as folder_roles
from imagenorm.sources.examples import TRAIN
from imagenorm.sources.families import Folder, folders_of
from imagenorm.sources.judging import MOST_OPTIONS, Evidence, Look, Question, Reading, example_of
from imagenorm.sources.location import FoundFile, Location
from imagenorm.sources.names import role_of, some
from imagenorm.sources.proposal import layout_of, layout_of_lone_images
from imagenorm.sources.protocol import Listing
from imagenorm.sources.templated import Layout

_CLASS_AND_NUMBER = re.compile(r"(\D+?)([_\-. ]+)\(?\d+\)?")


def infer(found: list[FoundFile], location: Location, listing: Listing, look: Look) -> tuple[list[FoundFile], Layout]:
    """Returns the files that belong to the data, and their layout. `look` samples files."""
    data = location.data
    with_splits = folder_roles.with_splits_in_stems(found, listing)
    grouping = {"splits_are_given": location.splits_are_given, "splits_are_in_names": with_splits is not None}
    found = with_splits or found
    folders = folders_of(found, **grouping)
    is_pooled = len(data.features) == 1 and not any(feature.source for feature in data.features.values())
    verdict = None if is_pooled else _named(folders, location, look) if data.features else _inferred(folders, look)
    if not isinstance(verdict, Reading):
        kept, levels = folder_roles.class_levels(found, listing)
        folders = folders if len(kept) == len(found) else folders_of(kept, **grouping)
        if not is_pooled:
            pooling.check_classes_stand_once(folders, levels, location)
            _ask(verdict, location)
            pooling.check_formats(folders, levels, location)
            pooling.check_holds_no_masks(folders, levels, location, look)
            pooling.check_are_no_channels(folders, levels, location, look)
        layout = layout_of_lone_images(next(iter(data.described())), folders, levels)
        if set(levels.values()) == {None}:
            listing.label_doubt = _classes_in_names(folders, layout)
        return kept, layout
    used = {file.path for group in verdict.features.values() for family in group for file in family.files}
    reason = f"it is {'not the' if len(verdict.features) == 1 else 'neither'} {' nor '.join(verdict.features)}"
    listing.passed_over += [item for file in found if file.path not in used for item in file.passed_over(reason)]
    listing.layout_reason = verdict.reason
    return [file for file in found if file.path in used], layout_of(verdict, data)


def _ask(asked: Question | None, location: Location) -> None:
    """Raises if there is a question, and offers its readings."""
    if asked:
        layouts = ((option.reason, layout_of(option, location.data)) for option in asked.options[:MOST_OPTIONS])
        raise pooling.stop(location, asked.problem, [(reason, layout.config_lines()) for reason, layout in layouts])


def _inferred(folders: list[Folder], look: Look) -> Reading | Question | None:
    """Returns the first reading that the evidence bears out, or else the first question; None for lone images."""
    first_question = None
    for families in divisions.candidates(folders):
        verdict = Evidence(families, look).verdict()
        if isinstance(verdict, Reading):
            return _question_within(verdict, look) or _question_across_folders(verdict, look) or verdict
        first_question = first_question or verdict
    return first_question


def _question_within(reading: Reading, look: Look) -> Question | None:
    """Asks if the images of a reading are themselves of several kinds, as those before and after an event are."""
    image, *answers = (family for group in reading.features.values() for family in group)
    is_whole_folder = image.branch and not image.word and len(reading.features[IMAGE]) == 1
    parts = divisions.by_own_word(image) if is_whole_folder else [image]
    if len(parts) < 2 or (within := Evidence(parts, look).verdict()) is None:
        return None
    finer = Evidence([*parts, *(part for family in answers for part in divisions.by_own_word(family))], look).verdict()
    options = [finer] if isinstance(finer, Reading) else finer.options if finer else []
    problem = (
        within.problem if isinstance(within, Question) else f"{example_of(parts[0])} may be one channel of several"
    )
    return Question(problem, [reading._replace(reason="Each image is an example of its own"), *options])


def _question_across_folders(reading: Reading, look: Look) -> Question | None:
    """Asks if the folders of images with a file for each channel hold several kinds, such as images and their masks."""
    first, *_ = channels = reading.features[IMAGE]
    if len(reading.features) > 1 or not first.word:
        return None
    for families in divisions.candidates(first.folders):
        if any(family.branch for family in families) and Evidence(families, look).verdict():
            parts = [[divisions.in_folders_of(family, channel) for channel in channels] for family in families]
            options = [Reading({IMAGE: part}, f"The images are like {example_of(part[0])}") for part in parts]
            problem = f"the files like {some(map(example_of, families))} may be of different kinds"
            return Question(problem, [*options, reading._replace(reason="Every folder holds images of its own")])
    return None


def _classes_in_names(folders: list[Folder], layout: Layout) -> str:
    """Says how to read classes off names such as cat.0.jpg and dog.0.jpg, or nothing for other names."""
    leading = [folder for folder in folders if folder.split == TRAIN] or folders
    first = _CLASS_AND_NUMBER.fullmatch(next(iter(leading[0].files)))
    matches = [_CLASS_AND_NUMBER.fullmatch(stem) for folder in leading for stem in folder.files] if first else []
    counts = collections.Counter(match and match[1] for match in matches)
    if first is None or None in counts or len(counts) < 2 or min(counts.values()) < 2:
        return ""
    ((name, templates),) = layout.templates.items()
    texts = [
        f"{{label}}{first[2]}{{*}}{leading[0].ending}".join(template.text.rsplit("{*}", 1)) for template in templates
    ]
    return (
        f"the files' names begin with {some(sorted(filter(None, counts)))}. If those are classes, write "
        f"`features: {{{name}: {{source: {json.dumps(texts, ensure_ascii=False)}}}}}`"
    )


def _named(folders: list[Folder], location: Location, look: Look) -> Reading:
    """Finds the features of a config that names their folders or the ends of their names, or only the features."""
    features = location.data.features
    if not any(feature.source for feature in features.values()):
        inferred = _inferred(folders, look)
        if isinstance(inferred, Reading) and set(inferred.features) == set(features):
            return inferred._replace(features={name: inferred.features[name] for name in features})
    wanted = {name: (feature.source_name or name).lower().strip("/") for name, feature in features.items()}
    wanted = {name: recognition.stem(text) if recognition.by_name(text) else text for name, text in wanted.items()}

    def is_called(name: str, marker: str) -> bool:
        return marker.lower() == wanted[name].lstrip("_-. ") or (not features[name].source and role_of(marker) == name)

    depth = max(len(folder.names) for folder in folders)
    by_ending = divisions.by_endings(folders, [text.lstrip("_-. ") for text in wanted.values()])
    for families in [*(divisions.branches_at(folders, level) for level in range(depth)), by_ending]:
        chosen = {name: [f for f in families if is_called(name, "".join(f.markers) or IMAGE)][:1] for name in wanted}
        if all(chosen.values()):
            return Reading(chosen, "the config names them")
    present = sorted({name.lower() for folder in folders for name in folder.names or folder.files})
    missing = next((name for name in wanted if not any(is_called(name, text) for text in present)), next(iter(wanted)))
    raise ImagenormError(
        f"{location.name}: has no folder {wanted[missing]!r} for the feature {missing!r}, and no names end so. "
        f"{suggestion(wanted[missing], present[:20])}"
    )
