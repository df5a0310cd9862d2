"""The description that is saved beside a transform graph and in an export. Reading it needs no TensorFlow."""

import dataclasses
import os
import re
import unicodedata
from typing import TYPE_CHECKING, Any

from imagenorm import files
from imagenorm.config import IMAGE, LABEL
from imagenorm.core import storage
from imagenorm.core.options import ORIENTATION, Image
from imagenorm.data import normalizer_files
from imagenorm.data.fitted_features import FittedFeatures
from imagenorm.errors import ImagenormError
from imagenorm.fitting.fitted import Fitted
from imagenorm.targets.table import TargetKind, row_of

if TYPE_CHECKING:
    from imagenorm.tasks.protocol import Task

FILE_NAME = normalizer_files.DESCRIPTION_FILE
EXTRA = "assets.extra"  # The folder of an export that holds FILE_NAME.
_IMAGES = ("images", "wholes")


@dataclasses.dataclass(frozen=True)
class Description:
    """The metadata that a transform graph does not hold itself. It is saved beside the graph, and in every export."""

    images: dict[str, Image]  # By input key.
    needs: dict[str, list[str]]  # The input keys of each output.
    inputs: list[str]  # The outputs that a model takes.
    target: str | None = None
    classes: list[str] = dataclasses.field(default_factory=list)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)  # Examples by split.
    direct: list[str] = dataclasses.field(default_factory=list)  # Outputs that are only decoded and normalized.
    task: str | None = None
    targets: list[str] = dataclasses.field(default_factory=list)  # `target` is the first of them.
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # What the task learnt of the target.
    wholes: dict[str, Image] = dataclasses.field(default_factory=dict)  # What is resampled or cut for `images`.
    fitted_as: dict[str, str] = dataclasses.field(default_factory=dict)  # The feature that normalizes a direct output.
    # The inputs that a client takes from the whole image and sends with each patch, and how to compute each.
    whole_statistics: dict[str, Any] = dataclasses.field(default_factory=dict)
    patch: list[int] = dataclasses.field(default_factory=list)  # The sides of a piece, if the model takes pieces.
    model_normalizes: bool = False  # Whether the model holds the normalization, so that it is given decoded pixels.

    def __post_init__(self) -> None:
        if self.target is not None and self.task is None:  # There were two tasks before they were recorded.
            object.__setattr__(self, "task", "classify" if self.target == LABEL else "image_to_image")
        if self.target is not None and not self.targets:
            object.__setattr__(self, "targets", [self.target])

    def save(self, folder: str) -> None:
        images = {field: {key: image.given() for key, image in getattr(self, field).items()} for field in _IMAGES}
        resampling = {  # For clients, which do not know the defaults that `wholes` leaves out.
            key: {"orientation": ORIENTATION, "spacing": image.spacing, "interpolation": image.interpolation}
            for key, image in self.wholes.items()
            if image.spacing
        }
        document = {"format": storage.FORMAT, **vars(self), **images, "resampling": resampling}
        files.write(os.path.join(folder, FILE_NAME), storage.to_text(document))

    @classmethod
    def load(cls, folder: str) -> "Description":
        def parse(document: Any, _: Any) -> "Description":
            fields = {field.name: document[field.name] for field in dataclasses.fields(cls) if field.name in document}
            for field in fields.keys() & _IMAGES:
                if unknown := {option for image in fields[field].values() for option in image} - {*Image.model_fields}:
                    raise ImagenormError(
                        f"{folder}: its images are read with {', '.join(sorted(unknown))}, which this version does "
                        "not know. Upgrade imagenorm."
                    )
                fields[field] = {key: Image(**image) for key, image in fields[field].items()}
            if fields.get("wholes") and "patch" not in fields:  # Earlier releases had wholes only with a patch.
                fields["patch"] = list(next(iter(fields["images"].values())).shape[:-1])
            return cls(**fields)

        return storage.read_document(os.path.join(folder, FILE_NAME), storage.Document.DESCRIPTION, parse)

    def with_spacing(self, key: str) -> Image:
        """Returns the options of an input, with the spacing to which it is resampled before it reaches the graph."""
        image, whole = self.images[key], self.wholes.get(key, Image())
        resampling = {"spacing": whole.spacing, "interpolation": whole.interpolation}
        return image.model_copy(update=resampling) if whole.spacing else image

    @property
    def served_keys(self) -> list[str]:
        """The stored features that a request must bring."""
        return sorted({key for name in self.inputs for key in self.needs[name]})

    def input_names(self, *, encoded: bool) -> dict[str, str]:
        """Returns the signature's name for each of `served_keys`. A lone image is "image", whatever its stored key."""
        keys = self.served_keys
        names = {key: IMAGE if len(keys) == 1 else re.sub(r"\W+", "_", key, flags=re.ASCII).strip("_") for key in keys}
        names = {key: name if name[:1].isalpha() else f"input_{name}" for key, name in names.items()}
        taken = list(names.values())
        names = {key: name if taken.count(name) == 1 else _spelled_out(key) for key, name in names.items()}
        if len(set(names.values())) < len(keys):
            raise ImagenormError(f"Two of the inputs {keys} would have the same name in a signature. Rename one.")
        return {
            key: f"{name}_bytes" if encoded and (key in self.images or len(keys) == 1) else name
            for key, name in names.items()
        }

    def fitted(self, output: str, normalizer: FittedFeatures | None) -> Fitted | None:
        """Returns the normalization of an output that is an image, decoded and normalized and nothing else."""
        name = self.fitted_as.get(output, output) if output in self.direct or output in self.fitted_as else None
        return next((item for item in normalizer.fitted if item.feature.name == name), None) if normalizer else None

    @property
    def normalized_target(self) -> str | None:
        """The target, if the model predicts it in normalized units."""
        return self.target if self.task and row_of(self.task).load().target_is_normalized else None

    def bound_task(self) -> "Task":
        """Returns an instance of the model's task, with the stored facts about its target."""
        from imagenorm.tasks.protocol import Target

        row, name = row_of(self.task or ""), self.target or ""
        if row.target_kind != TargetKind.IMAGE:
            return row.load()(Target(self.targets, name, self.classes, image=None, facts=self.facts))
        images = [key for key in self.needs.get(name, ()) if key in self.images]
        keys = sorted(images, key=lambda key: key in self.served_keys)[:1]  # It may borrow an input's statistics.
        return row.load()(
            Target(keys, name, self.classes, image=self.images[keys[0]] if keys else None, facts=self.facts)
        )


def _spelled_out(key: str) -> str:
    """Names each sign that a signature cannot hold, so that CD4% becomes CD4_percent_sign."""
    words = re.sub(r"\W", lambda sign: f" {unicodedata.name(sign[0], str(ord(sign[0]))).lower()} ", key, flags=re.ASCII)
    name = "_".join(words.replace("-", " ").split())
    return name if name[:1].isalpha() else f"input_{name}"
