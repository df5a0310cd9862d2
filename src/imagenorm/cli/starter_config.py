"""Builds the config that `imagenorm init` writes."""

import os
import warnings

import yaml

from imagenorm import files
from imagenorm.cli.data_summary import DataSummary
from imagenorm.config import IMAGE, Config, Evaluate, Train
from imagenorm.errors import ImagenormWarning
from imagenorm.measure import locally
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import resolve

_PATCH = 64


def starter_config(config: Config, folder: str) -> str:
    """Returns the text of a config whose paths are relative to `folder`."""
    resolved = resolve(config.replace(skip_bad=True)).for_training()
    summary, catalog = DataSummary.of(resolved, thorough=False), resolved.catalog
    source_pass, profile = locally.measure(resolved.select(), SourcePass(resolved.features))
    needs_patch = any(not image.is_flat and image.shape is None for image in source_pass.images.values())
    features = {}
    for name, feature in source_pass.features.items():
        image = profile.traits[name].conclude(name, feature.stored_as(), one_size=not needs_patch)
        normalize = feature.normalize and feature.normalize.given()
        if isinstance(normalize, dict):  # A chain is a list.
            normalize = {"method": "zscore", "per": "channel", **normalize}
        # Lone images keep the short form, and their template goes into a comment.
        layout = catalog.listing.inferred_features.get(name, {}) if catalog.listing.layout_reason else {}
        features[name] = {**feature.given(), **layout, "image": image.given(), "normalize": normalize}
    is_short = list(features) == [IMAGE] and "source" not in features[IMAGE]
    document = {
        "data": config.data if files.is_uri(config.data) else os.path.relpath(config.data, folder),
        "out": "imagenorm-out",
        **(features[IMAGE] if is_short else {"features": features}),
        **({"patch": _PATCH} if needs_patch else {}),
        **resolved.objective.keys(),
        **({"splits": splits} if (splits := config.splits or catalog.listing.split_places) else {}),
        **({"eval_share": config.eval_share} if summary.splitter.by_hash else {}),
        "skip_bad": config.skip_bad,
        "train": {"epochs": Train().epochs, "batch_size": Train().batch_size},
        "evaluate": {"max_drop": Evaluate().max_drop},
    }
    classes = f" in {len(summary.class_counts):,} classes" if summary.class_counts else ""
    notes = [f"{profile.used.total():,} images{classes}.", *summary.lines()]
    summary.warn()
    if profile.skipped:
        notes.append(
            f"{len(profile.skipped):,} more cannot be read: `imagenorm stats` names them, and skip_bad leaves them out."
        )
        warnings.warn(notes[-1], ImagenormWarning, stacklevel=2)
    notes.append("Paths are relative to this file. The manual's config.md lists every key.")
    comments = "".join(f"# {note}\n" for note in notes)
    return comments + yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True)
