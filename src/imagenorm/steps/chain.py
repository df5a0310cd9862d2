"""`Chain`: steps that run one after another, and the names by which configs and stored files know steps."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from imagenorm.core.spec import Spec
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.steps.channels import Magnitude, NormalizedDifference, Window
from imagenorm.steps.landmarks import Landmarks
from imagenorm.steps.logarithms import Decibels, Log
from imagenorm.steps.macenko import Macenko
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Step
from imagenorm.steps.reinhard import Reinhard

STEPS: dict[str, type[Step]] = {
    "normalize": Normalize,
    "window": Window,
    "decibels": Decibels,
    "log": Log,
    "magnitude": Magnitude,
    "normalized_difference": NormalizedDifference,
    "landmarks": Landmarks,
    "reinhard": Reinhard,
    "macenko": Macenko,
}
_CHAIN_OPTIONS = ("layout", "nodata", "fill", "like")
_FITTING_OPTIONS = ("mask", "by", "where")


def _shared_option(option: str) -> Any:
    """Makes the property that reads an option off whichever step of a chain gives it."""

    def read(chain: "Chain") -> Any:
        giver = next((step for step in chain.steps if option in step.model_fields_set), chain.steps[0])
        return getattr(giver, option)

    return property(read)


class Chain(Spec):
    """Steps that run one after another. Each is fitted on what the one before gives.

    Use it in place of any `Normalize`. `layout`, `nodata`, `fill` and `like` hold for the whole chain, whichever
    step gives them, and `nodata` is in the units of the chain's input.

    Args:
        *steps: The steps, in order. A chain among them is replaced by its steps.

    Raises:
        ImagenormError: If there is no step, or two steps give different values for one of those options, or for `mask`,
            `by` or `where`.

    Example:
        >>> chain = Chain(Normalize(method="center", per="pixel"), Normalize(method="minmax", over="image"))
    """

    steps: tuple[Step, ...]
    layout, nodata, fill, like, mask, by, where = map(_shared_option, (*_CHAIN_OPTIONS, *_FITTING_OPTIONS))

    def __init__(self, *steps: "Step | Chain") -> None:
        if not steps or not all(isinstance(step, Step | Chain) for step in steps):
            raise ImagenormError(
                f"A chain holds steps, but this one holds {list(steps)!r:.200}. "
                "Pass each as an argument, as in Chain(steps.Log(), Normalize())."
            )
        super().__init__(steps=[step for part in steps for step in part.steps])

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Chain":
        for option in (*_CHAIN_OPTIONS, *_FITTING_OPTIONS):
            values = {repr(getattr(step, option)) for step in self.steps if option in step.model_fields_set}
            if len(values) > 1:
                raise ValueError(f"a chain has one {option}, but its steps give {' and '.join(sorted(values))}.")
        if any(step.over == "batch" for step in self.steps[:-1]):
            raise ValueError('over="batch" would make the steps after it depend on the batching. Put it last.')
        for step in (step for step in self.steps[1:] if step.assumes_units):
            raise ValueError(f"{step!r} follows a step that may change the units. Give it `white`, or put it first.")
        return self

    @pydantic.model_serializer
    def _as_list(self, info: pydantic.SerializationInfo) -> list[Any]:
        names = {kind: name for name, kind in STEPS.items()}
        if unnamed := [type(step).__name__ for step in self.steps if type(step) not in names]:
            raise ImagenormError(f"{unnamed[0]} has no name to be stored under. Add it to imagenorm.steps.chain.STEPS.")
        given = [(type(step), step.given(with_sources=bool(info.context))) for step in self.steps]
        return [options if kind is Normalize else {names[kind]: options} for kind, options in given]

    def replace(self, **changes: Any) -> "Chain":
        """Returns a copy in which every step that can take these options has them."""
        for option in changes.keys() - {*_CHAIN_OPTIONS, *_FITTING_OPTIONS}:
            raise ImagenormError(f"{option} belongs to one step, and this normalization is a chain. Set it there.")
        chain_changes = {option: value for option, value in changes.items() if option in _CHAIN_OPTIONS}
        return Chain(*(step.replace(**(changes if step.is_fitted else chain_changes)) for step in self.steps))

    def __repr_args__(self) -> Any:
        return [(None, step) for step in self.steps]


def parse(value: Any) -> "Normalize | Chain":
    """Returns the normalization that a config, a file or a caller gives: a step's options, or a list of steps."""
    if isinstance(value, Normalize | Chain):
        return value
    if isinstance(value, Mapping):
        step = _parse_step(value)
        return step if isinstance(step, Normalize) else Chain(step)
    return Chain(*map(_parse_step, value if isinstance(value, list | tuple) else [value]))


def _parse_step(value: Any) -> Step:
    """Reads a step's name, a mapping from its name to its options, or the options of a `Normalize`."""
    if isinstance(value, Step):
        return value
    if isinstance(value, str):
        if value not in STEPS:
            remedy = f"Write {{method: {value}}} to choose a method. {suggestion(value, STEPS)}"
            raise ImagenormError(f"there is no step {value!r}. {remedy}")
        value = {value: {}}
    if not isinstance(value, Mapping):
        raise ImagenormError(f"a step is a name or a set of options, such as {{method: zscore}}, not {value!r:.80}.")
    name = next(iter(value), None)
    if (named := next((key for key in value if key in STEPS), None)) and len(value) > 1:
        raise ImagenormError(
            f"{named}: stands beside other keys. Indent its options below it, and start each step with a dash."
        )
    if len(value) == 1 and name not in (*STEPS, *Normalize.model_fields):
        raise ImagenormError(f"unknown key {name!r}. {suggestion(str(name), [*Normalize.model_fields, *STEPS])}")
    kind, options = (STEPS[name], value[name] or {}) if name in STEPS else (Normalize, value)
    if not isinstance(options, Mapping):
        raise ImagenormError(f"{name}: its options go in braces, as {{name: value}}, but they are {options!r:.80}.")
    required = [option for option, field in kind.model_fields.items() if field.is_required()]
    if not options.keys() >= set(required):
        example = ", ".join(f"{option}: ..." for option in required)
        raise ImagenormError(f"{name}: needs {' and '.join(required)}. Write {{{name}: {{{example}}}}}.")
    return kind(**{str(option): setting for option, setting in options.items()})


def for_measuring(normalization: Normalize | Chain) -> Normalize:
    """Returns the options that say which statistics to take of a normalization's input, without what it does."""
    first = normalization.steps[0]
    options = {name: getattr(first, name) for name in ("per", "complex_pairs", "max_accumulator_bytes")}
    if first.per == "pixel" and (first.where or not first.needs):  # Nothing would use them.
        options["per"] = "channel"
    return Normalize(**options, **{name: getattr(normalization, name) for name in ("layout", "mask", "nodata", "by")})


def refuse_if_unservable(name: str, normalization: Normalize | Chain) -> None:
    if any(step.over == "batch" for step in normalization.steps):
        raise ImagenormError(
            f'{name}: over="batch" cannot be served, since a prediction would depend on its neighbours '
            'in the request. Use over="dataset" or over="image".'
        )


Normalization = Annotated[Normalize | pydantic.InstanceOf[Chain], pydantic.BeforeValidator(parse)]
