"""Refuses, while compiling, the settings that Vertex AI or Kubernetes would refuse or leave pending."""

import re
import warnings
from collections.abc import Collection

from imagenorm.config import Config
from imagenorm.config.kubeflow import Kubeflow, Pod
from imagenorm.errors import ImagenormError, ImagenormWarning, suggestion
from imagenorm.tfx.kubeflow import shipping

_VERTEX_MAXIMA = {"cpu": 96, "memory_gb": 624}
_ONLY_ON_KUBERNETES = {
    "volume": "mounts no volume. Leave it out, and use a gs:// bucket",
    "secrets": "has no Kubernetes Secrets. Use the run's service account",
    "node_selector": "chooses a machine by cpu, memory_gb and accelerator. Leave it out",
    "tolerations": "has no tainted nodes. Leave it out",
}
# How each back end names an accelerator, and an example.
_ACCELERATORS = {
    "vertex": (r"[A-Z][A-Z0-9_]+", "NVIDIA_TESLA_T4"),
    "open-source": (r"[a-z0-9.-]+/[A-Za-z0-9._-]+", "nvidia.com/gpu"),
}


def check(config: Config, steps: Collection[str]) -> None:
    """Raises if the back end, as it is named or as the settings imply, cannot run these steps."""
    options = config.kubeflow
    for step in options.steps.keys() - set(steps):
        raise ImagenormError(f"kubeflow.steps: this pipeline has no step {step!r}. {suggestion(step, steps)}")
    platform = _platform(options)
    for step in steps:
        _check_pod(options, step, platform)
    if platform == "open-source":
        shipping.check_runner_is_in_pod(config.beam_pipeline_args)
    if platform == "vertex" and options.pipeline_root and not options.pipeline_root.startswith("gs://"):
        raise ImagenormError("kubeflow.pipeline_root: Vertex AI keeps artifacts in Cloud Storage. Give a gs:// folder.")


def _platform(options: Kubeflow) -> str | None:
    """Returns the back end, which is open-source Kubeflow if any setting is one of Kubernetes."""
    sections: dict[str, Pod] = {"kubeflow": options} | {f"kubeflow.steps.{k}": v for k, v in options.steps.items()}
    for where, section in sections.items():
        for key in (key for key in _ONLY_ON_KUBERNETES if getattr(section, key, None)):
            if options.platform == "vertex":
                raise ImagenormError(f"{where}.{key}: Vertex AI {_ONLY_ON_KUBERNETES[key]}.")
            if options.platform is None:
                warnings.warn(
                    f"{where}.{key} makes a file that Vertex AI refuses. "
                    "Set kubeflow.platform to open-source to confirm.",
                    ImagenormWarning,
                    stacklevel=5,
                )
                return "open-source"
    return options.platform


def _check_pod(options: Kubeflow, step: str, platform: str | None) -> None:
    """Raises if a step's settings are at odds with each other or with the back end."""
    pod, own = options.pod_of(step), options.steps.get(step, Pod()).model_fields_set

    def refusal(key: str, reason: str) -> ImagenormError:
        return ImagenormError(f"kubeflow.{f'steps.{step}.' if key in own else ''}{key}: {reason}")

    for key, most in _VERTEX_MAXIMA.items():
        if platform == "vertex" and getattr(pod, key) > most:
            raise refusal(key, f"is {getattr(pod, key):g}, and Vertex AI gives a step at most {most}. Ask for less.")
    forms = dict(form for name, form in _ACCELERATORS.items() if platform in (None, name))
    if pod.accelerator is not None and not any(re.fullmatch(pattern, pod.accelerator) for pattern in forms):
        examples = " or ".join(forms.values())
        raise refusal("accelerator", f"the back end has no such name as {pod.accelerator!r}. Write it like {examples}.")
    is_turned_off = "accelerator" in own and "accelerator_count" not in own
    if "accelerator_count" in pod.model_fields_set and not (pod.accelerator or is_turned_off):
        raise refusal("accelerator_count", f"{step} has no accelerator to count. Set `accelerator` beside it.")
    for name in pod.env.keys() & pod.secrets.keys():
        raise refusal("env", f"{name} is one of {step}'s secrets too. Keep one.")
    for name in (name for name, value in pod.env.items() if "{{" in value):
        raise refusal("env", f"the cluster would take the {{{{ in {name} for a placeholder. Leave it out.")
