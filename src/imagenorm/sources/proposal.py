"""Writes what inference found as path templates."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping

from imagenorm.config import LABEL, MASK, TARGET, Data
from imagenorm.config.templates import Template, escape
from imagenorm.sources.families import Affixes, ClassLevels, Family, Folder, align
from imagenorm.sources.judging import Reading, channel_of, example_of
from imagenorm.sources.names import SPLIT_WORD, grouped
from imagenorm.sources.templated import Layout

FOLDER_COLUMN = "folder"


def layout_of(reading: Reading, data: Data) -> Layout:
    """Writes a reading as templates, in which the files of an example agree in every name."""
    families = [family for group in reading.features.values() for family in group]
    affixes = _affixes_by_split(*families)
    key_names = _key_names(reading, data)
    templates = {}
    for name, group in reading.features.items():
        channels = [channel_of(family) or family.markers[-1] for family in group] if len(group) > 1 else []
        texts = [
            _with_channel(text, channel)
            for family, channel in itertools.zip_longest(group, channels)
            for text in _templates_of(family, affixes[family], key_names)
        ]
        included = [Template(text, channels) for text in dict.fromkeys(texts)]
        exclusions = (
            f"!{text}"
            for family in reading.among
            if family not in families and any(template.match(example_of(family)) for template in included)
            for text in _templates_of(family, _affixes_by_split(family)[family], key_names)
        )
        templates[name] = [*(Template(text, channels) for text in dict.fromkeys(exclusions)), *included]
    return Layout(templates, _split_values(folder for family in families for folder in family.folders))


def _affixes_by_split(image: Family, *others: Family) -> dict[Family, dict[str | None, Affixes]]:
    """Chooses for each family and split what stands around `{id}`, so that an example has one id in all of them."""
    affixes: dict[Family, dict[str | None, Affixes]] = collections.defaultdict(dict)
    for split in image.splits:
        needed = [alignment.reference for family in others if (alignment := align(family, image, split))]
        if image.word and not image.inner:  # The word that marks the family is no part of the id.
            needed += [option for option in image.common_affixes(split) if image.word in "".join(option)][:1]
        longest = Affixes(*(max(texts, key=len) for texts in zip(Affixes(), *needed, strict=True)))
        first_stem = next(iter(image.within(split)[0].files))
        affixes[image][split] = needed[-1] if longest.id_in(first_stem) is None else longest
        for family in others:
            if alignment := align(family, image, split, fixed=affixes[image][split]):
                affixes[family][None if family.splits == [None] else split] = alignment.affixes
    return affixes


def _with_channel(template: str, channel: str | None) -> str:
    """Puts {channel} wherever a template's literal text has the channel's name as a word."""
    if channel is None:
        return template
    word = rf"(\{{[^{{}}]*\}})|(?<![A-Za-z0-9]){re.escape(channel)}(?![A-Za-z0-9])"
    return re.sub(word, lambda match: match[1] or "{channel}", template)


def _key_names(reading: Reading, data: Data) -> dict[int, str]:
    """Names the folders that vary among examples. The first is the label, if nothing else is there to predict."""
    image = next(iter(reading.features.values()))[0]
    values = collections.defaultdict(set)
    for folder in (folder for group in reading.features.values() for family in group for folder in family.folders):
        for place, name in enumerate(folder.key):
            values[place].add(name)
    varying = [place for place in sorted(values) if len(values[place]) > 1]
    names = [FOLDER_COLUMN, *(f"{FOLDER_COLUMN}_{number}" for number in range(2, len(varying) + 1))]
    wants_label = bool(data.features) or data.task in ("classify", "multilabel") or LABEL in data.targets
    if varying and (wants_label or not {MASK, TARGET} & set(reading.features)):
        first = values[varying[0]]
        are_numbered = not wants_label and len({re.sub(r"\d+", "", name) for name in first}) == 1
        names[0] = FOLDER_COLUMN if len(first) >= image.count or are_numbered else LABEL
    return dict(zip(varying, names, strict=False))


def _split_values(folders: Iterable[Folder]) -> dict[str, list[str]]:
    pairs = sorted({(folder.split, folder.split_value) for folder in folders if folder.split and folder.split_value})
    return {split: [value for _, value in group] for split, group in grouped(pairs, lambda pair: pair[0]).items()}


def layout_of_lone_images(
    name: str, folders: list[Folder], levels: ClassLevels, *, stem: str = "{*}", with_extension: bool = False
) -> Layout:
    """Writes the templates of images that stand alone, with `{label}` at each split's level of classes."""

    def fixed_part(folder: Folder) -> tuple[str, ...]:
        """Returns the templates of a path's segments up to its split and its class. Below, any folders may follow."""
        level = levels[folder.split]
        if level is not None and level >= len(folder.names):  # Beside the class folders.
            return folder.texts
        texts = _with_split_words(folder, {} if level is None else {level: "{label}"}).texts
        return texts[: max((at + 1 for at, text in enumerate(texts) if re.search(r"\{(split|label)", text)), default=0)]

    parts = [(folder, fixed_part(folder)) for folder in folders]
    deep = {fixed for folder, fixed in parts if len(folder.texts) > len(fixed)}
    texts = (
        (
            folder,
            "/".join(
                [
                    *fixed,
                    *["{**}"] * (fixed in deep),
                    folder.opening + stem + folder.ending * (with_extension or "{split}" in folder.ending),
                ]
            ),
        )
        for folder, fixed in parts
    )
    return Layout({name: [Template(text) for text in _by_split(texts)]}, _split_values(folders))


def _templates_of(family: Family, affixes: Mapping[str | None, Affixes], key_names: Mapping[int, str]) -> list[str]:
    """Returns the templates that match a family. `key_names` names those of its key's folders that vary."""

    def template(folder: Folder) -> str:
        around = affixes.get(folder.split) or affixes.get(None) or Affixes()
        has_id = any(around.id_in(stem) for stem in itertools.islice(folder.files, 2))
        middle = f"{{id}}{escape(family.inner)}{{part}}" if family.inner else "{id}" * has_id
        named = {level: f"{{{key_names[at]}}}" for at, level in enumerate(folder.key_levels) if at in key_names}
        kept = {level: text for level, text in named.items() if "{number}" not in folder.texts[folder.levels[level]]}
        path = _with_split_words(folder, kept).texts
        return "/".join(
            [*path, folder.opening + escape(around.prefix) + middle + escape(around.suffix) + folder.ending]
        )

    return _by_split((folder, template(folder)) for folder in family.folders)


def _with_split_words(folder: Folder, texts: Mapping[int, str]) -> Folder:
    """Puts names in place of folders, but keeps the split's word in one such as train_cats."""

    def around(name: str, text: str) -> str:
        if split_first := re.match(rf"{SPLIT_WORD}([_\-. ]*)(.?)", name):
            return f"{{split}}{split_first[1]}{text * bool(split_first[2])}"
        split_last = re.search(rf"([_\-. ]*){SPLIT_WORD}(.*)", name)
        return f"{text}{split_last[1]}{{split}}{escape(split_last[2])}" if split_last else text

    return folder.with_texts({level: around(folder.names[level], text) for level, text in texts.items()})


def _by_split(templates: Iterable[tuple[Folder, str]]) -> list[str]:
    """Returns the distinct templates. One that only some splits have is tied to them, and comes first."""
    values = collections.defaultdict(set)
    for folder, text in templates:
        values[text].add(folder.split_value)
    every_split = set[str]().union(*values.values()) - {""}
    tied = {
        text.replace("{split}", f"{{split={value}}}", 1) if with_it != every_split and value else text
        for text, with_it in values.items()
        for value in with_it
    }
    return sorted(tied, key=lambda text: ("{split" not in text, "{label}" not in text, "{*" in text, text))
