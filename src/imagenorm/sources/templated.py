"""Turns files into examples by path templates: matches each file to a feature, and joins the features by name."""

import collections
import difflib
import fnmatch
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from imagenorm.config import LABEL, Data
from imagenorm.config.templates import CHANNEL, SPLIT, SUBFOLDERS, Template
from imagenorm.errors import ImagenormError
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import TRAIN
from imagenorm.sources.labels import Labels
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import grouped, some, split_in
from imagenorm.sources.protocol import Listing

_COMPARED_PATHS = 500
_NOT_COLUMNS = (SPLIT, LABEL, CHANNEL, SUBFOLDERS)


class Layout(NamedTuple):
    """The templates of each feature, and the values of `{split}` that belong to each split."""

    templates: Mapping[str, Sequence[Template]]
    splits: Mapping[str, Sequence[str]] = {}

    @classmethod
    def of(cls, data: Data) -> "Layout":
        return cls({name: feature.templates for name, feature in data.features.items()}, data.splits)

    def features(self) -> dict[str, dict[str, object]]:
        """Returns the keys of each feature that say this layout in a config."""
        return {
            name: {"source": templates[0].text if len(templates) == 1 else [template.text for template in templates]}
            | ({"channels": list(templates[0].channels)} if templates[0].channels else {})
            for name, templates in self.templates.items()
        }

    def config_lines(self) -> list[str]:
        """Returns lines that can be pasted into a config. `splits` is left out if its values speak for themselves."""
        lines = ["features:"]
        for name, keys in self.features().items():
            options = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
            lines.append(f"  {name}: {{{', '.join(options)}}}")
        is_plain = all(split_in(value) == (split, "") for split, values in self.splits.items() for value in values)
        return lines if is_plain else [*lines, f"splits: {json.dumps(self.splits, ensure_ascii=False)}"]


class _Match(NamedTuple):
    file: FoundFile
    values: dict[str, str]  # Of the template's names. That of `split` is the split itself.


def examples(found: list[FoundFile], layout: Layout, listing: Listing, where: str) -> list[Entry]:
    """Returns an entry for each example. Files that no template matches are passed over."""
    matches = _match(found, layout, listing, where)
    for name, templates in layout.templates.items():
        if not matches[name]:
            raise _matches_nothing(name, templates[-1].text, found, where)
    (first, templates), *others = layout.templates.items()
    if others or templates[0].channels:
        entries = _joined(matches, layout, listing)
    else:
        entries = [_entry(first, match) for match in matches[first]]
    including = (template for templates in layout.templates.values() for template in templates if not template.excludes)
    names = (name for template in including for name in template.names)
    listing.path_columns = [name for name in dict.fromkeys(names) if name not in _NOT_COLUMNS]
    if len({entry.label for entry in entries} - {None}) > 1:
        listing.labels = Labels("the folders")
    return entries


def _matches_nothing(feature: str, template: str, found: list[FoundFile], where: str) -> ImagenormError:
    paths = [file.relative for file in found[:: len(found) // _COMPARED_PATHS + 1]]
    nearest = difflib.get_close_matches(template, paths, n=2, cutoff=0)
    star = " For any text, write {*}: a bare * is literal." * bool(re.search(r"(?<![{*])\*(?![}*])", template))
    return ImagenormError(
        f"{where}: no file matches {template!r}, the template of {feature!r}. It must match the whole path, such as "
        f"{some(nearest)}.{star}"
    )


def _match(found: list[FoundFile], layout: Layout, listing: Listing, where: str) -> dict[str, list[_Match]]:
    """Returns each feature's files. A file that fits several features goes to the one with the most exact template."""
    matches: dict[str, list[_Match]] = {name: [] for name in layout.templates}
    splits: dict[str, str | None] = {}

    def first_match(file: FoundFile, templates: Sequence[Template]) -> tuple[int, dict[str, str]] | None:
        for template in templates:
            for path in file.spellings:
                if (values := template.match(path)) is None:
                    continue
                if template.excludes:
                    return None
                if SPLIT in values and values[SPLIT] not in splits:
                    splits[values[SPLIT]] = _split_named(values[SPLIT], layout)
                split = splits[values.pop(SPLIT)] if SPLIT in values else file.split or ""
                if split is not None:
                    return template.exactness, values | {SPLIT: split}
        return None

    for file in found:
        fitting = {name: hit for name, templates in layout.templates.items() if (hit := first_match(file, templates))}
        most_exact = max((exactness for exactness, _ in fitting.values()), default=0)
        for name, (exactness, values) in fitting.items():
            if exactness == most_exact:
                matches[name].append(_Match(file, values))
        if not fitting:
            listing.passed_over += file.passed_over("it matches no template")
    if not layout.splits:
        _check_splits(splits, where)
    return matches


def _split_named(value: str, layout: Layout) -> str | None:
    if not layout.splits:
        return split_in(value)[0]
    return next(
        (split for split, names in layout.splits.items() for name in names if value == name or _fits(value, name)), None
    )


def _fits(value: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(value.lower(), pattern.lower())


def _check_splits(splits: Mapping[str, str | None], where: str) -> None:
    """Raises if a value of `{split}` names no split, or if two, such as train and train_old, may or may not be one."""
    for split, values in grouped(splits, splits.get).items():
        if split is None or len({split_in(value)[1].lower() for value in values}) > 1:
            problem = "names no split" if split is None else f"may all be the {split} split"
            raise ImagenormError(
                f"{where}: {{split}} matches {some(sorted(values))}, which {problem}. Say which values count, as in "
                f"`splits: {{{split or TRAIN}: [{min(values)}]}}`, or give that part of the template another name."
            )


def _joined(matches: Mapping[str, list[_Match]], layout: Layout, listing: Listing) -> list[Entry]:
    """Gives each file of the first feature those of the others that agree with it in every name that both have."""
    names = {feature: _names_in(members) for feature, members in matches.items()}
    first, *others = matches
    shared = {feature: [name for name in names[first] if name in names[feature]] for feature in matches}
    for feature in others:
        if not {*shared[feature]} - {SPLIT} and len(matches[feature]) > len(
            {m.values[SPLIT] for m in matches[feature]}
        ):
            raise ImagenormError(
                f"features: the templates of {first} and {feature} share no name, by which their files could be "
                "joined. Use the same name, such as {id}, in both."
            )
    groups = {
        feature: grouped(members, lambda match, by=shared[feature]: _key(match, by))  # type: ignore[misc]
        for feature, members in matches.items()
    }
    entries, unused = [], {feature: dict(groups[feature]) for feature in others}
    for group in groups[first].values():
        parts = {first: group}
        for feature in others:
            if (key := _key(group[0], shared[feature])) in groups[feature]:
                parts[feature] = groups[feature][key]
                unused[feature].pop(key, None)
        entries.append(_checked_entry(parts, layout))
    entries += [_checked_entry({feature: group}, layout) for feature in others for group in unused[feature].values()]
    return _without_unanswered_splits(entries, list(matches), listing)


def _names_in(matches: Iterable[_Match]) -> list[str]:
    return list(
        dict.fromkeys(name for match in matches for name, text in match.values.items() if text and name != CHANNEL)
    )


def _key(match: _Match, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(match.values.get(name, "") for name in names)


def _checked_entry(parts: Mapping[str, list[_Match]], layout: Layout) -> Entry:
    """Builds an example's entry, with its channels in order, and marks it if a file is missing or comes twice."""
    ordered, problems = {}, []
    for feature, templates in layout.templates.items():
        by_channel = grouped(parts.get(feature, ()), lambda match: match.values.get(CHANNEL, ""))
        for channel in (channels := templates[0].channels or [""]):
            what, members = f"{feature} file" + (f" for the channel {channel}" if channel else ""), by_channel[channel]
            if len(members) != 1:
                several = f"its name is that of more than one {what}: {some(match.file.source for match in members)}"
                problems.append(several if members else f"it has no {what} of the same name")
        if feature in parts:
            ordered[feature] = [match for channel in channels for match in by_channel[channel]]
    values = collections.ChainMap(*({k: v for k, v in members[0].values.items() if v} for members in ordered.values()))
    files = {feature: [match.file for match in members] for feature, members in ordered.items()}
    feature, (first, *_) = next(iter(files.items()))
    return _entry(feature, _Match(first, dict(values)))._replace(
        paths={name: group[0].path for name, group in files.items()},
        series={file.path: file.series for group in files.values() for file in group if file.series},
        channels={name: tuple(file.path for file in group) for name, group in files.items() if len(group) > 1},
        problem=next(iter(problems), None),
    )


def _entry(feature: str, match: _Match) -> Entry:
    """Builds the entry of an example that is one file."""
    file, values = match
    return Entry(
        file.source,
        values.get(SPLIT) or None,
        values.get(LABEL),
        {feature: file.path},
        series={file.path: file.series} if file.series else {},
        metadata={name: text for name, text in values.items() if name not in _NOT_COLUMNS},
    )


def _without_unanswered_splits(entries: list[Entry], features: list[str], listing: Listing) -> list[Entry]:
    """Passes over each held-out split in which no example has all the features, as a test split without its masks."""
    answered = {entry.split for entry in entries if len(entry.paths) == len(features)}
    kept = []
    for entry in entries:
        if answered and entry.split not in {*answered, TRAIN}:
            missing = next(name for name in features if name not in entry.paths)
            listing.pass_over(entry.all_paths, f"its folder has no {missing} files")
        else:
            kept.append(entry)
    return kept
