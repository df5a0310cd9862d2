"""Judges by names and a few sampled files whether families of files are classes, features or channels."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from imagenorm.config import IMAGE, MASK, TARGET
from imagenorm.sources.divisions import are_counted
from imagenorm.sources.evidence import Sample, are_on_own_scales, show_one_scene
from imagenorm.sources.families import Alignment, Family, align
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import channel_in, channel_order, grouped, role_of, some

Look = Callable[[Sequence[FoundFile]], list[Sample | None]]
SAMPLES = 3  # Of each family.
FEW_IDS = 8
MOST_OPTIONS = 12
_MOST_COMPARED = 3  # Families that are aligned with each other too. Each alignment reads all their names.
HINTS_AT_MASKS = re.compile(r"mask|label|annot|truth|seg|manual|semantic|instance|trimap|(?<![a-z])gt", re.IGNORECASE)
_HINTS_AT_INSTANCES = re.compile(r"object|inst|panoptic", re.IGNORECASE)


class Reading(NamedTuple):
    """The families of each feature, several for a file for each channel, and the reason to read them so."""

    features: Mapping[str, Sequence[Family]]
    reason: str
    among: Sequence[Family] = ()  # All the families, of which the templates must leave the others out.


class Question(NamedTuple):
    """What leaves the layout open, and the readings to choose from."""

    problem: str
    options: list[Reading]


@dataclasses.dataclass
class Evidence:
    """What the names and a few files of some families show."""

    families: list[Family]
    look: Look

    @functools.cached_property
    def _samples(self) -> dict[Family, list[Sample]]:
        chosen = {family: list(itertools.islice(family.files, SAMPLES)) for family in self.families}
        samples = iter(self.look([file for files in chosen.values() for file in files]))
        return {family: list(filter(None, [next(samples) for _ in files])) for family, files in chosen.items()}

    def _all(self, family: Family, test: Callable[[Sample], object]) -> bool:
        return bool(self._samples[family]) and all(map(test, self._samples[family]))

    def _holds_ids(self, family: Family) -> bool:
        return self._all(family, lambda sample: sample.holds_ids)

    def _could_be_masks(self, family: Family) -> bool:
        """Tells whether a family's pixels could be a mask's: few values or colours, or black and white."""
        return self._all(family, lambda sample: sample.has_few_levels or sample.is_two_tone)

    def _kind(self, family: Family) -> set[tuple[int, str]]:
        return {(sample.bands, sample.dtype) for sample in self._samples[family]}

    def _role(self, family: Family) -> str | None:
        """Returns the feature that a family's own name and its pixels speak for."""
        named = next(filter(None, map(role_of, family.markers[::-1])), None)
        hinted = [other for other in self.families if HINTS_AT_MASKS.search("/".join(other.markers))]
        if family not in hinted or (len(hinted) == len(self.families) and named != IMAGE):
            return named if len(hinted) < len(self.families) else None
        if named == TARGET:  # Ground truth is a mask if it holds ids.
            return MASK if self._holds_ids(family) else named
        return named or (MASK if self._could_be_masks(family) else None)

    def _looks_like_masks(self, family: Family, image: Family) -> bool:
        """Tells whether pixels alone show that a family holds masks, and the other one images."""
        if not self._holds_ids(family) or self._holds_ids(image) or not self._samples[image]:
            return False
        if not self._all(family, lambda sample: sample.is_patchy or len(sample.levels) <= FEW_IDS):
            return False
        has_shapes = any(len(sample.levels) > 1 for sample in self._samples[family])
        return (has_shapes and not self._could_be_masks(image)) or self._all(image, lambda sample: sample.has_colours)

    def verdict(self) -> Reading | Question | None:
        """Returns a reading, a question, or None if the families are alike, as classes are."""
        verdict = self._verdict()
        if isinstance(verdict, Question):
            return verdict._replace(options=[option._replace(among=self.families) for option in verdict.options])
        return verdict and verdict._replace(among=self.families)

    def _verdict(self) -> Reading | Question | None:
        """Decides by the roles of the families.

        One family is taken for the images. Those whose names run parallel to it are *answers* (masks or targets) or
        further images, and the others are *unrelated*.
        """
        roles = {family: self._role(family) for family in self.families}
        images = [family for family in self.families if roles[family] in (None, IMAGE)]
        if not images:
            return None
        image = max(images, key=lambda f: (roles[f] == IMAGE, not self._holds_ids(f), not f.word, f.count))
        others = [family for family in self.families if family is not image]
        alignments = {family: alignment for family in others if (alignment := _first_alignment(family, image))}
        for family in images:
            if family in alignments and self._looks_like_masks(family, image) and self._sizes_agree(alignments[family]):
                roles[family] = MASK
        answers = [family for family in others if roles[family] in (MASK, TARGET)]
        parallel = [image, *(family for family in alignments if family not in answers)]
        unrelated = [family for family in others if family not in alignments and family not in answers]
        is_sure = (
            roles[image] == IMAGE or not (image.branch and image.markers) or any(map(self._could_be_masks, answers))
        )
        if paired := [family for family in answers if family in alignments]:
            if is_sure:
                return self._with_answers(parallel, {family: roles[family] or MASK for family in paired}, unrelated)
            if len(self.families) == 2:
                return self._question("hold files of the same names", parallel, {paired[0]: roles[paired[0]] or MASK})
            return None
        is_only_image = [family for family in images if roles[family] == IMAGE] == [image]
        lone_masks = [family for family in others if self._is_unpaired_mask(family, image, roles)]
        if lone_masks:
            problem = f"{example_of(lone_masks[0])} is a mask, but no image has its name"
            return Question(problem, [Reading(self._image_options(parallel)[0].features, "The images alone")])
        return self._without_answers(parallel, alignments, unrelated, is_image=is_only_image)

    def _is_unpaired_mask(self, family: Family, image: Family, roles: Mapping[Family, str | None]) -> bool:
        if roles[family] in (MASK, TARGET):
            return roles[image] == IMAGE or (self._could_be_masks(family) and not self._could_be_masks(image))
        # Drawings in black and white may be a class, but a few levels near black are no picture.
        are_dark = (len(sample.levels) > 1 and not {*sample.levels} <= {0, 255} for sample in self._samples[family])
        return self._looks_like_masks(family, image) and any(are_dark)

    def _sizes_agree(self, alignment: Alignment) -> bool:
        return all(first.size == second.size for first, second in self._sampled_pairs(alignment))

    def _sampled_pairs(self, alignment: Alignment) -> list[tuple[Sample, Sample]]:
        samples = self.look([file for pair in alignment.pairs[:SAMPLES] for file in pair])
        return [(first, second) for first, second in zip(samples[::2], samples[1::2], strict=True) if first and second]

    def _show_one_scene(self, alignment: Alignment) -> bool:
        """Tells whether files of the same name look far more alike than files of different names do."""
        return show_one_scene(self._sampled_pairs(alignment))

    def _channels(self, parallel: list[Family]) -> list[list[Family]]:
        """Returns the families that have one band and a channel's name, in order and grouped by their size."""
        named = [f for f in parallel if channel_of(f) and all(sample.bands == 1 for sample in self._samples[f])]
        named.sort(key=_in_channel_order)
        groups = grouped(named, lambda family: frozenset(sample.size for sample in self._samples[family][:1]))
        return list(groups.values()) if len({channel_of(family) for family in named}) == len(named) > 1 else []

    def _with_answers(
        self, parallel: list[Family], answers: Mapping[Family, str], unrelated: list[Family]
    ) -> Reading | Question:
        """Chooses the image and its mask or target, where one choice stands out."""

        def rank(family: Family) -> tuple[bool, ...]:
            is_semantic = not _HINTS_AT_INSTANCES.search("/".join(family.markers))
            return bool(self._samples[family]), is_semantic, self._all(family, lambda sample: not sample.has_colours)

        best = {role: [f for f in group if rank(f) == max(map(rank, group))]
                for role, group in grouped(answers, answers.__getitem__).items()}  # fmt: skip
        image, channels = parallel[0], self._channels(parallel)
        named = [family for family in parallel if self._role(family) == IMAGE]
        is_bare = not image.markers and all(family.count <= 2 * image.count for family in parallel)
        image_stands_out = len(parallel) == 1 or named == [image] or is_bare
        unexplained = [family for family in unrelated if _is_sizeable(family, image) and not named]
        if any(len(group) > 1 for group in best.values()):
            return self._question("may each hold the masks", parallel, answers, shown=list(answers))
        if unexplained or not (image_stands_out or channels == [sorted(parallel, key=_in_channel_order)]):
            asked = self._question("may each be the images", parallel, answers, shown=[*parallel, *unexplained])
            return asked._replace(options=asked.options + self._readings_without([*parallel, *answers]))
        features = {IMAGE: channels[0] if channels and not image_stands_out else [image], **best}
        held = "hold few values" if all(self._could_be_masks(group[0]) for group in best.values()) else "are named so"
        return Reading(features, f"the names agree, and the {' and '.join(best)} files {held}")

    def _readings_without(self, taken: list[Family]) -> list[Reading]:
        """Returns the readings of the other families, which may be images with masks of their own."""
        verdict = Evidence([family for family in self.families if family not in taken], self.look).verdict()
        if isinstance(verdict, Reading):
            return [verdict._replace(reason=f"The images are like {example_of(verdict.features[IMAGE][0])}")]
        return verdict.options if verdict else []

    def _without_answers(
        self, parallel: list[Family], alignments: Mapping[Family, Alignment], unrelated: list[Family], *, is_image: bool
    ) -> Reading | Question | None:
        """Decides between channels, a question and lone images. `is_image` says that the first alone is named so."""
        image, others = parallel[0], parallel[1:]
        channels = self._channels(parallel)
        if channels == [sorted(parallel, key=_in_channel_order)] and not any(_is_sizeable(f, image) for f in unrelated):
            # Folders such as t1/ and t2/ may also be classes, whose files are numbered alike.
            has_content = self._all(image, lambda sample: sample.thumbnail is not None)
            if has_content and not image.word and not any(self._show_one_scene(alignments[f]) for f in others):
                return self._question("may be channels or classes", parallel, {})
            return Reading({IMAGE: channels[0]}, "files of one band and one size differ only in a channel's name")
        if channels:
            return self._question("may be channels, but differ in size or lie beside other files", parallel, {})
        if not others and 1 < len(unrelated) <= _MOST_COMPARED and (readings := self._readings_without([image])):
            alone = Reading({IMAGE: [image]}, f"The images are like {example_of(image)}")
            return Question(
                f"the files like {some(map(example_of, unrelated))} have the same names", [*readings, alone]
            )
        is_complete = all(alignments[family].share >= 0.9 for family in others)
        if not others or not is_complete:
            return None
        are_frames = len(parallel) > 2 and are_counted(parallel)
        if not are_frames and any(self._show_one_scene(alignments[family]) for family in others):
            return self._question("have the same names, and show the same scenes", parallel, {})
        if any(family.count < 0.9 * image.count for family in others):
            return None
        kinds = [self._kind(family) for family in parallel]
        if image.count > 1 and all(len(kind) == 1 for kind in kinds) and len(set.union(*kinds)) > 1:
            return self._question("have the same names, and differ in their bands or depth", parallel, {})
        if any(_is_sizeable(family, image) for family in unrelated):
            return None
        if (is_image and len(self.families) == 2) or image.word.startswith(".") or self._are_layers(parallel):
            return self._question("have the same names", parallel, {})
        return None

    def _are_layers(self, parallel: list[Family]) -> bool:
        """Tells whether files that differ in a word may be parts of one example, and not examples of their own."""
        file = next(parallel[0].files)
        if not all(family.word for family in parallel) or parallel[0].count < 2 or len(parallel) > MOST_OPTIONS:
            return False
        if file.unpacked and f".{parallel[0].word}." in file.relative:  # WebDataset's names for a sample's images.
            return True
        if not all(
            self._all(family, lambda sample: sample.bands == 1 and sample.dtype != "uint8") for family in parallel
        ):
            return False
        return are_on_own_scales(self._samples[family] for family in parallel)

    def _image_options(self, parallel: list[Family]) -> list[Reading]:
        """Returns each way to make an example's images of parallel families."""
        options = [Reading({IMAGE: group}, "A file for each channel") for group in self._channels(parallel)]
        is_stackable = all(family.markers and self._all(family, lambda s: s.bands == 1) for family in parallel)
        markers = {family.markers[-1] for family in parallel} if is_stackable else ()
        if not options and len(markers) == len(parallel) > 1 and not parallel[0].word.startswith("."):
            options.append(Reading({IMAGE: parallel}, "A file for each channel"))
        options += [Reading({IMAGE: [family]}, f"The images are like {example_of(family)}") for family in parallel]
        if len(parallel) > 1:
            names = [IMAGE, *(f"{IMAGE}_{number}" for number in range(2, len(parallel) + 1))]
            features = {name: [family] for name, family in zip(names, parallel, strict=True)}
            options.append(Reading(features, f"Each example has {len(parallel)} images"))
        return options

    def _question(
        self, problem: str, parallel: list[Family], answers: Mapping[Family, str], shown: Sequence[Family] = ()
    ) -> Question:
        """Offers each choice of images with each of the answers or, without any, each family as another's target."""
        parallel = sorted(parallel, key=lambda family: (bool(family.word), *map(channel_order, family.markers)))
        options = self._image_options(parallel)
        answers = {family: MASK if self._holds_ids(family) else role for family, role in answers.items()}
        if answers:
            options = [
                Reading(
                    {**option.features, role: [family]}, f"{option.reason}, and the {role}s like {example_of(family)}"
                )
                for option in options
                for family, role in answers.items()
            ]
        elif len(parallel) <= 3:
            options += [
                Reading(
                    {IMAGE: [first], TARGET: [second]},
                    f"{example_of(first)} is an input, and {example_of(second)} its target",
                )
                for first, second in itertools.permutations(parallel, 2)
            ]
        return Question(f"the files like {some(map(example_of, shown or [*parallel, *answers]))} {problem}", options)


def _first_alignment(family: Family, image: Family) -> Alignment | None:
    """Aligns two families in the first split that both have."""
    splits = (split for split in image.splits if split in family.splits or None in (split, *family.splits))
    return next((align(family, image, split) for split in splits), None)


def _is_sizeable(family: Family, image: Family) -> bool:
    """Tells whether leaving a family out would lose more than a few strays, or than a split without answers."""
    is_trained_on = image.splits[0] in family.splits or None in family.splits
    return is_trained_on and family.count > min(max(3, image.count // 20), image.count // 2)


def channel_of(family: Family) -> str | None:
    return family.word if family.word.isdigit() else next(filter(None, map(channel_in, family.markers[::-1])), None)


def _in_channel_order(family: Family) -> tuple[int, list[str]]:
    return channel_order(channel_of(family) or "")


def example_of(family: Family) -> str:
    return next(family.files).relative
