"""Checks that the files which are taken for lone images may be pooled, and offers the ways to part them if not."""

from collections.abc import Iterable

from imagenorm.config import IMAGE
from imagenorm.config.templates import Template
from imagenorm.errors import ImagenormError
from imagenorm.formats import recognition
from imagenorm.sources import numbered_channels, unpaired_masks
from imagenorm.sources.families import ClassLevels, Family, Folder
from imagenorm.sources.judging import Look, example_of
from imagenorm.sources.location import Location
from imagenorm.sources.names import grouped, question, some
from imagenorm.sources.proposal import layout_of_lone_images

_POOLED = ["features:", "  image: {}"]


def stop(location: Location, problem: str, options: Iterable[tuple[str, list[str]]]) -> ImagenormError:
    """Returns the error that offers these readings, and last the one that pools all files."""
    return question(location.name, problem, [*options, ("All files are images of one kind", _POOLED)])


def check_formats(folders: list[Folder], levels: ClassLevels, location: Location) -> None:
    """Raises if scans lie among files of another format, whose values would be on another scale."""

    def scan_format(folder: Folder) -> str:
        file_format = recognition.by_name(next(iter(folder.files.values())).path)
        return file_format.name if file_format and file_format.is_scan else "other"

    named = [folder for folder in folders if recognition.by_name(next(iter(folder.files.values())).path)]
    if len(groups := grouped(named, scan_format)) > 1:
        shown = [example_of(Family(group)) for group in groups.values()]
        options = (
            (
                f"The images are like {file}",
                layout_of_lone_images(IMAGE, group, levels, with_extension=True).config_lines(),
            )
            for file, group in zip(shown, groups.values(), strict=True)
        )
        raise stop(location, f"{some(shown)} are of different kinds", options)


def check_holds_no_masks(folders: list[Folder], levels: ClassLevels, location: Location, look: Look) -> None:
    """Raises if masks lie among the images, and offers the reading without them."""
    if found := unpaired_masks.find(folders, levels, look):
        layout, exclusions = layout_of_lone_images(IMAGE, folders, levels), (Template(f"!{t}") for t in found.templates)
        without = layout._replace(templates={IMAGE: [*exclusions, *layout.templates[IMAGE]]})
        problem = f"{found.mask.relative} looks like a mask, but pairs with no image like {found.image.relative}"
        raise stop(location, problem, [("The images alone", without.config_lines())])


def check_are_no_channels(folders: list[Folder], levels: ClassLevels, location: Location, look: Look) -> None:
    """Raises if a number in the files' names may count channels, and offers that reading."""
    if found := numbered_channels.find(folders, look):
        layout = layout_of_lone_images(IMAGE, folders, levels, stem=found.stem, with_extension=True)
        stacked = layout._replace(
            templates={IMAGE: [Template(t.text, found.channels) for t in layout.templates[IMAGE]]}
        )
        problem = f"{some(file.relative for file in found.files)} may be the channels of one image"
        raise stop(location, problem, [("A file for each channel", stacked.config_lines())])


def check_classes_stand_once(folders: list[Folder], levels: ClassLevels, location: Location) -> None:
    """Raises if a folder among the classes holds those classes again, as one does that was unpacked twice."""

    def from_class(folder: Folder) -> tuple[str, ...]:
        level = levels[folder.split]
        return () if level is None else folder.names[level : level + 2]

    below = grouped({path for path in map(from_class, folders) if len(path) == 2}, lambda path: path[0])
    classes = {path[0] for path in map(from_class, folders) if len(path) == 1}
    repeating = [
        name for name, paths in below.items() if sum(sub in classes for _, sub in paths) >= max(2, len(paths) / 2)
    ]
    if not repeating or 2 * len(repeating) > len(classes):  # Numbered classes may all have numbered subfolders.
        return
    is_inner = grouped(folders, lambda folder: any(name in repeating for name in from_class(folder)[:1]))
    deeper = {split: None if level is None else level + 1 for split, level in levels.items()}
    outer = layout_of_lone_images(IMAGE, is_inner[False], levels)
    inner = layout_of_lone_images(IMAGE, is_inner[True], deeper).templates[IMAGE]
    names = some(f"{name}/" for name in sorted(repeating))
    options = {
        f"Leave {names} out": [*(Template(f"!{template.text}") for template in inner), *outer.templates[IMAGE]],
        f"Use {names} alone": inner,
        "Both hold images of these classes": [*inner, *outer.templates[IMAGE]],
    }
    readings = [(reason, outer._replace(templates={IMAGE: own}).config_lines()) for reason, own in options.items()]
    raise stop(location, f"the class folders occur again in {names}, which is then no class", readings)
