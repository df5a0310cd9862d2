"""Writes the warnings about how a data set is laid out."""

import collections
import os
import re
from collections.abc import Callable, Iterable

from imagenorm.sources.examples import TRAIN, Example, Skipped
from imagenorm.sources.labels import Labels, parts
from imagenorm.sources.leaks import MOST_CONTAINER_BYTES, Leak
from imagenorm.sources.names import counted, grouped, name_key, some
from imagenorm.sources.protocol import Listing

_MOST_REASONS = 5
NOT_COMPARED = (
    "Held-out images are not checked for copies of training images, since their containers hold over "
    f"{MOST_CONTAINER_BYTES >> 30} GiB. A file for each image is checked at any size."
)


def of_passed_over(listing: Listing, name_of: Callable[[str], str]) -> list[str]:
    """Warns of the files that could have been data but were not used, grouped by reason."""
    warnings = []
    for reason, items in grouped((item for item in listing.passed_over if item.is_data), lambda x: x.reason).items():
        names = [name_of(item.path) for item in items]
        if len(names) > 3:  # Their folders say more than the first few do.
            places = [f"{os.path.dirname(name)}/" if "/" in name else name for name in names]
            warnings.append(
                f"{counted(len(names), 'file')} left out ({some(dict.fromkeys(places))}), each since {reason}."
            )
        else:
            warnings.append(f"{some(names)} left out, {'each ' * (len(names) > 1)}since {reason}.")
    return warnings


def of_set_aside(split: str | None, first: str, is_unlabelled: bool) -> str:
    """Returns the warning that a run leaves out a split. `first` names one of its examples."""
    what = f"The {split} split" if split else "What lies in no split"
    if is_unlabelled:
        return f"{what} (such as {first}) has no labels, so `run` leaves it out. `imagenorm predict` can label it."
    return f"{what} (such as {first}) is left out by `run`. To use it, name it under `splits` in a config."


def of_unusable(skipped: Iterable[Skipped]) -> list[str]:
    """Warns of the examples that a run cannot use. A reason may quote a cell, so only the first few are given."""
    return [
        f"`run` cannot use {counted(len(items), 'example')} ({some(item.source for item in items)}), "
        f"{'each ' * (len(items) > 1)}since {reason}. Mend that, or pass --skip-bad."
        for reason, items in grouped(skipped, lambda item: item.reason).items()
    ][:_MOST_REASONS]


def of_classes(examples: Iterable[Example], labels: Labels) -> tuple[list[str], list[str]]:
    """Returns the warnings about held-out classes: those spelled differently in training, and those absent."""
    by_split = collections.defaultdict(set)
    for split, label in {(example.split, example.label) for example in examples}:
        if split and label is not None:
            by_split[split].update(parts(label))
    trained = by_split.pop(TRAIN, set())
    are_numbers = all(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", name) for name in trained)
    are_lists = any(re.search(r"[;|,]", name) for name in trained)
    is_numbering = len(trained) <= 20 and trained <= set(map(str, range(len(trained) + 2)))
    if not trained or (labels.columns and ((are_numbers and not is_numbering) or are_lists)):  # They are no classes.
        return [], []
    spelled, misspelt, unseen = {name_key(name): name for name in trained}, [], []
    for split in sorted(by_split):
        names = sorted(by_split[split] - trained)
        misspelt += [
            f"The class {spelled[name_key(name)]!r} of the training split is {name!r} in the {split} split. "
            "Rename one, so that they are the same class."
            for name in names
            if name_key(name) in spelled
        ]
        if new := [name for name in names if name_key(name) not in spelled]:
            unseen.append(
                f"Only the {split} split has the class {some(map(repr, new))}, which no model can learn. Move some "
                "of its images to the training split, or remove it."
            )
    return misspelt, unseen


def of_leaks(leaks: Iterable[Leak]) -> list[str]:
    by_splits = grouped(leaks, lambda leak: (leak.split, leak.other_split, leak.is_left_out))
    warnings = []
    for (split, other, is_left_out), group in by_splits.items():
        effect = "so held-out figures will look too good. Remove the duplicates from one of them."
        if is_left_out:
            effect = (
                f"so a run leaves {'them' if len(group) > 1 else 'it'} out of the {split} split. "
                "`imagenorm inspect --json` and a run's profile.json list every copy."
            )
        pairs = some(f"{leak.source} is the same as {leak.other}" for leak in group)
        shared = counted(len(group), "image")
        warnings.append(f"The {split} split shares {shared} with the {other} split ({pairs}), {effect}")
    return warnings
