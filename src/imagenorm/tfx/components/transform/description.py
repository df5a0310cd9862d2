"""Builds the description that is saved with a transform graph: its inputs, task, target and classes."""

from imagenorm.config import LABEL, MASK, SOURCE, Data
from imagenorm.data.fitted_features import Omissions
from imagenorm.errors import ImagenormError
from imagenorm.export.description import Description
from imagenorm.measure.profile import Profile
from imagenorm.sources.labels import in_class_order
from imagenorm.targets.inference import without_data
from imagenorm.targets.table import TargetKind, row_of
from imagenorm.transform.preprocessing import Configured
from imagenorm.transform.trace import Trace


def describe(data: Data, configured: Configured | None, traced: Trace, profile: Profile | None) -> Description:
    """Builds the description of a traced graph. `configured` is None where the user gave the `preprocessing_fn`."""
    task, targets = None, list[str]()
    if profile is not None or data.task or data.targets:
        features = list(profile.traits) if profile else list(configured.keys if configured else traced.images)
        objective = without_data(data, features, has_labels=profile is None or len(profile.labels) > 1)
        task, targets = objective.task, list(objective.targets)
    has_classes = task is not None and row_of(task).target_kind in (TargetKind.LABEL, TargetKind.LABELS)
    targets = [LABEL] if has_classes else targets
    masks = {feature.mask[-1] for feature, _ in traced.features if feature.mask} | {MASK}
    absent_from_requests = {LABEL, SOURCE, *(name for name in targets if name not in traced.images)}
    model_inputs = [
        name
        for name, needs in traced.needs.items()
        if needs and name not in {*targets, *masks, *data.groups} and not absent_from_requests & set(needs)
        and (not traced.images or set(needs) & {*traced.images, *data.columns})
    ]  # fmt: skip
    if not set(model_inputs) - set(data.columns):  # An autoencoder.
        model_inputs += [
            name for name in targets if name in traced.needs and name in traced.direct + list(traced.images)
        ]
    pieces = list(profile.pieces.values()) if profile is not None else []
    description = Description(
        images=traced.images,
        needs=traced.needs,
        inputs=model_inputs,
        target=next(iter(targets), None),
        classes=in_class_order(profile.labels) if profile is not None and has_classes else [],
        counts=dict(profile.used) if profile is not None else {},
        direct=list(configured.keys) if configured else traced.direct,
        task=task,
        targets=targets,
        wholes=profile.wholes if profile is not None else {},
        whole_statistics=profile.carried if profile is not None and configured and configured.carried else {},
        patch=list(pieces[0].shape or ())[:-1] if pieces else [],
        fitted_as={name: name for name in traced.on_decoded} if configured else traced.fitted_as,
    )
    if unused := [name for name in data.columns if name not in description.served_keys]:
        raise ImagenormError(
            f"columns: preprocessing_fn returns nothing made of {', '.join(unused)}. Return it, or remove it there."
        )
    return description


def lacks_of(description: Description, traced: Trace, fitted: list[str]) -> Omissions:
    """Returns what the graph does beyond decoding its images and normalizing the `fitted` features once."""
    changed = [name for name in traced.changed if name not in description.direct and traced.needs[name] != [LABEL]]
    images = [name for name in changed if name in description.inputs and set(traced.needs[name]) & set(traced.images)]
    fully_covered = {description.fitted_as.get(name) for name in description.direct}
    steps = dict.fromkeys([*images, *(name for name in fitted if name not in fully_covered)])
    keys = {key for name in changed for key in (name, *traced.needs[name])} - {*description.direct, *traced.images}
    return Omissions(tuple(steps), tuple(sorted(keys | set(changed))))
