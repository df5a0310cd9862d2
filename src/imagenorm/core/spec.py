"""`Spec`: the base class of every set of options."""

import json
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator

from imagenorm.errors import ImagenormError, suggestion

Per = Literal["channel", "pixel", "global"]
MAX_ACCUMULATOR_BYTES = 2 << 30


class Spec(pydantic.BaseModel):
    """A frozen set of options whose mistakes are told in plain words.

    An option that is left out may be filled in from the data, a config, a recipe or another feature. One that is given
    never is, even if it has the default value. So two sets are equal only if they give the same options.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings")

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except pydantic.ValidationError as error:
            # A misspelt key also shows as a missing one; the misspelling is the cause.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise ImagenormError(self._explain(first)) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        path = [str(part) for part in problem["loc"] if not isinstance(part, int)]
        where = "".join(f"{part}: " for part in path)
        if problem["type"] == "extra_forbidden":
            return f"unknown key {path[-1]!r}. {suggestion(path[-1], cls.model_fields)}"
        if problem["type"] == "value_error":
            return f"{where}{problem['ctx']['error']}"
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            return f"the key {path[0]!r} is missing. Add it."
        return f"{where}{problem['msg'].replace('Input', 'the value', 1)}, but is {problem['input']!r:.80}."

    def given(self, *, with_sources: bool = True) -> Any:
        """Returns the options that were set explicitly, as JSON values. Without sources, an image is only a digest."""
        return json.loads(self.model_dump_json(exclude_unset=True, context=with_sources))

    def replace(self, **changes: Any) -> Any:
        return type(self)(**{**{name: getattr(self, name) for name in self.model_fields_set}, **changes})

    def _identity(self) -> tuple[type, str]:
        # The stored form, so that a set equals its saved copy, also with a nodata of NaN.
        return type(self), self.model_dump_json(exclude_unset=True)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr_args__(self) -> Any:
        return [(name, value) for name, value in super().__repr_args__() if name in self.model_fields_set]


def check_layout(layout: str) -> str:
    axes = layout.upper().lstrip("NB")  # NCHW is CHW behind a batch axis.
    if set(axes) - set("DHWTC") or len(set(axes)) < len(axes):
        raise ImagenormError(
            f"a layout names axes with the letters D, H, W, T and C, each once, but this is {layout!r}. "
            'Write it like "HWC", "CHW" or "HW".'
        )
    return axes


LayoutName = Annotated[str, AfterValidator(check_layout)]
