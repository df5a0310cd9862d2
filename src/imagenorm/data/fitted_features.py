"""What a normalizer holds and stores. Unlike the `Normalizer` that applies it, this needs no TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from imagenorm.config import IMAGE
from imagenorm.core import storage
from imagenorm.core.structure import Path
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.fitting.fitted import Fitted
from imagenorm.fitting.plan import FeaturePlan
from imagenorm.steps.chain import Chain, refuse_if_unservable

if TYPE_CHECKING:
    from typing_extensions import Self

FILE_NAME = "normalizer.json"
USE_THE_GRAPH = "use the graph: the pushed model's `preprocess` signature, or `export_model` with the run's folder"


class Omissions(NamedTuple):
    """The parts of a transform graph's work that its normalizer does not do."""

    steps: tuple[str, ...] = ()  # The fitted features and the model's images that go through other steps too.
    keys: tuple[str, ...] = ()  # The other inputs that the graph changes, such as numeric columns.


_WHOLE = Omissions()


class FittedFeatures:
    """The fitted features of an element, and the structure that the element has."""

    def __init__(self, fitted: Sequence[Fitted], outline: Any, root: Path = (), lacks: Omissions = _WHOLE) -> None:
        self.fitted, self._outline, self._root, self.lacks = tuple(fitted), outline, root, lacks

    @classmethod
    def of_named(cls, fitted: Sequence[Fitted], lacks: Omissions = _WHOLE) -> "Self":
        """Builds the normalizer of a source's named features, in the structure that a run gives them."""
        if len(fitted) == 1:
            return cls(fitted, outline=None, root=fitted[0].feature.path, lacks=lacks)
        return cls(fitted, dict.fromkeys(item.feature.name for item in fitted), (), lacks)

    def with_features(self, fitted: Sequence[Fitted], lacks: Omissions) -> "Self":
        """Returns a normalizer of the same structure, with other versions of its features."""
        return type(self)(fitted, self._outline, self._root, lacks)

    def names(self) -> list[str]:
        return [item.feature.name for item in self.fitted]

    def select(self, feature: str | int | None) -> Fitted:
        """Returns the fitted feature of this key; with None, "image" or else the first."""
        if feature is None:
            return next((item for item in self.fitted if item.feature.name == IMAGE), self.fitted[0])
        for item in self.fitted:
            if feature in (item.feature.name, *item.feature.path[-1:]):
                return item
        raise ImagenormError(f"no feature {feature!r} was fitted. {suggestion(str(feature), self.names())}")

    def servable(self, feature: str | int | None, *, inverse: bool = False) -> Fitted:
        """Returns a feature that is to be served with no other image, without its statistics, or raises."""
        item = self.select(feature)
        refuse_if_unservable(item.feature.name, item.feature.spec)
        if inverse:
            item.feature.check_inverse()
        if not item.is_fixed and (inverse or item.feature.mask or item.feature.source != item.feature.path):
            raise ImagenormError(
                f"{item.feature.name}: a layer sees one tensor, and statistics of each image need more to invert, "
                "mask or borrow. Call the normalizer itself."
            )
        return item.without_statistics()

    def document(self, arrays: storage.Arrays) -> dict[str, Any]:
        entries = [item.encode(arrays) for item in self.fitted]
        # A reader of format 1 takes a normalizer for the whole preprocessing, and each feature for one step.
        is_plain = not any(self.lacks) and all(_is_in_format_1(item.feature) for item in self.fitted)
        return {
            "format": storage.FORMAT if is_plain else storage.NORMALIZER_FORMAT,
            "normalizer": entries,
            "outline": _encode_outline(self._outline),
            "root": self._root,
            **({} if is_plain else {"lacks": self.lacks._asdict()}),
        }

    @classmethod
    def parse(cls, document: Mapping[str, Any], arrays: storage.Arrays) -> "Self":
        fitted = [Fitted.decode(entry, arrays) for entry in document["normalizer"]]
        lacks = Omissions(**{field: tuple(names) for field, names in document.get("lacks", {}).items()})
        return cls(fitted, _decode_outline(document["outline"]), tuple(document["root"]), lacks)

    def __repr__(self) -> str:
        parts = (
            f"{item.feature.name}: {item.feature.spec!r}\n{item.statistics or ''}".rstrip() for item in self.fitted
        )
        return "\n\n".join(parts)


def _is_in_format_1(feature: FeaturePlan) -> bool:
    if isinstance(spec := feature.spec, Chain) or feature.in_patches:
        return False
    return not (spec.has_images or spec.method == "stretch" or spec.model_fields_set & {"fit_on", "where"})


def _encode_outline(node: Any) -> Any:
    """Encodes an element's structure for JSON, whose objects have only text keys and which has no tuples."""
    if isinstance(node, Mapping):
        return {"dict": [[key, _encode_outline(child)] for key, child in node.items()]}
    return None if node is None else {"tuple": [_encode_outline(child) for child in node]}


def _decode_outline(node: Any) -> Any:
    if node is None:
        return None
    if "dict" in node:
        return {key: _decode_outline(child) for key, child in node["dict"]}
    return tuple(map(_decode_outline, node["tuple"]))
