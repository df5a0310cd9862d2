"""The config keys for running on Kubeflow."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from imagenorm.core.spec import Spec
from imagenorm.files import destinations

PIPELINE_KIND = destinations.Kind("a compiled pipeline", (".yaml", ".yml"), rb"- imagenorm\.tfx\.kubeflow\.entry\n")
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"


def _as_text(value: Any) -> Any:
    """Spells a number or a boolean as YAML does, since Kubernetes takes only text."""
    return str(value).lower() if isinstance(value, int | float) else value


_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_SecretKey = Annotated[str, Field(pattern=r"^[a-z0-9.-]+/[A-Za-z0-9._-]+$")]
_LabelKey = Annotated[str, Field(pattern=rf"^([a-z0-9.-]{{1,253}}/)?{_LABEL}$")]
_LabelValue = Annotated[str, Field(pattern=rf"^({_LABEL})?$"), BeforeValidator(_as_text)]


class Toleration(Spec):
    key: _LabelKey | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: _LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: NonNegativeInt | None = None

    @pydantic.model_validator(mode="after")
    def _check_as_kubernetes_does(self) -> "Toleration":
        if self.operator == "Exists" and self.value:
            raise ValueError("the operator Exists matches any value. Leave `value` out, or use Equal.")
        if self.operator == "Equal" and not self.key:
            raise ValueError("names no taint. Give its `key`, or the operator Exists for every taint.")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("toleration_seconds applies only to the effect NoExecute. Set that, or leave it out.")
        return self


class Pod(Spec):
    """What a step asks of the cluster."""

    cpu: Annotated[float, Field(ge=0.001, allow_inf_nan=False)] = 2
    memory_gb: Annotated[PositiveFloat, Field(allow_inf_nan=False)] = 8
    accelerator: str | None = None
    accelerator_count: PositiveInt = 1
    retries: NonNegativeInt = 0
    env: dict[_Variable, Annotated[str, BeforeValidator(_as_text)]] = {}  # noqa: RUF012
    secrets: dict[_Variable, _SecretKey] = {}  # noqa: RUF012 - each variable's SECRET/KEY in Kubernetes.
    node_selector: dict[_LabelKey, _LabelValue] = {}  # noqa: RUF012
    tolerations: tuple[Toleration, ...] = ()

    @pydantic.field_validator("secrets", mode="wrap")
    @classmethod
    def _hide_mistaken_value(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError:  # Its message would repeat what may be the secret itself.
            raise ValueError("should name where each secret is, as in {S3_KEY: my-secret/key}.") from None


class Kubeflow(Pod):
    platform: Literal["vertex", "open-source"] | None = None
    pipeline_root: str | None = None
    packages: tuple[str, ...] = ()
    volume: Annotated[str, Field(pattern=r"^[a-z0-9.-]+:/.*$")] | None = None
    steps: dict[str, Pod] = {}  # noqa: RUF012

    def pod_of(self, step: str) -> Pod:
        """Returns a step's own settings over those for all steps. Mappings are merged, and other values replaced."""
        shared = {key: value for key, value in self.given().items() if key in Pod.model_fields}
        own = self.steps.get(step, Pod()).given()
        merged = {key: shared.get(key, {}) | value for key, value in own.items() if isinstance(value, dict)}
        return Pod(**shared | own | merged)
