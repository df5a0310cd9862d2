"""Finds the profile, the splits, the schema and the image options of the examples that a component is given."""

import functools
import itertools
import os
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.types import artifact_utils
from tfx.types.standard_artifacts import Examples
from tfx.utils import io_utils

from imagenorm import files
from imagenorm.config import Data
from imagenorm.core.options import spacing_text
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.fitting.plan import FIRST_PATCH
from imagenorm.measure import profile as profiles
from imagenorm.measure import whole_statistics
from imagenorm.measure.patches import piece_features
from imagenorm.measure.profile import Profile
from imagenorm.measure.source_pass import SourcePass, adaptive_features
from imagenorm.sources import records, tfrecord
from imagenorm.tfx.components import schemas
from imagenorm.transform.preprocessing import Configured

SPAN_FOLDER = "Span-"  # With a number, it holds the profile of one of several spans in an artifact.
_FIRST_RECORDS = 128
_DTYPE_SAMPLES = 16
_FORMATS = {"payload_format": ["FORMAT_TF_EXAMPLE"], "file_format": ["tfrecords_gzip", "FORMAT_TFRECORDS_GZIP"]}


def load_profile(artifacts: list[Any]) -> Profile | None:
    """Returns the merged profile that `ImageExampleGen` wrote, or None for examples from elsewhere."""
    paths = [os.path.join(artifact.uri, profiles.FILE_NAME) for artifact in artifacts]
    return functools.reduce(Profile.merge, map(Profile.load, paths)) if all(map(files.exists, paths)) else None


def by_span(artifacts: list[Any]) -> list[Any]:
    """Returns an artifact with the profile of each span, oldest first, also where one artifact holds several."""
    spans = []
    for artifact in artifacts:
        names = [name for name, _ in files.list_folder(artifact.uri) if name.startswith(SPAN_FOLDER)]
        spans += [] if names else [artifact]
        for name in names:
            spans.append(Examples())
            spans[-1].uri, spans[-1].span = os.path.join(artifact.uri, name), int(name.removeprefix(SPAN_FOLDER))
    return sorted(spans, key=lambda artifact: artifact.span)


def check_format(artifacts: list[Any]) -> None:
    """Raises unless the artifacts hold tf.Examples in TFRecords. A SequenceExample would parse, without its lists."""
    for artifact, (key, wanted) in itertools.product(artifacts, _FORMATS.items()):
        stated = artifact.get_string_custom_property(key)
        if stated and stated not in wanted:
            raise ImagenormError(
                f"{artifact.uri}: its {key} is {stated}, and ImageTransform reads only tf.Examples in TFRecords. "
                "Have the ExampleGen write those, or call imagenorm.transform.normalize in the stock Transform."
            )


def check_splits(artifacts: list[Any], splits: list[str]) -> None:
    for artifact in artifacts:
        present = artifact_utils.decode_split_names(artifact.split_names)
        for split in set(splits) - set(present):
            raise ImagenormError(
                f"{artifact.uri}: has no split {split!r}. {suggestion(split, present)} Set splits_config."
            )


def load_schema(artifacts: list[Any] | None, paths: list[str]) -> schema_pb2.Schema:
    """Reads the schema artifact or, without one, infers a schema from the first records in `paths`."""
    if artifacts:
        return io_utils.SchemaReader().read(io_utils.get_only_uri_in_dir(artifacts[0].uri))
    stream = (record for path in paths for _, record in tfrecord.read(tfrecord.Part(path)) if record is not None)
    first = list(itertools.islice(stream, _FIRST_RECORDS))
    if not first:
        raise ImagenormError(
            f"{os.path.dirname(paths[0]) if paths else 'The split to analyse'}: holds no records. "
            "Check the data and its splits."
        )
    return schemas.infer(first)


def check_spacing(data: Data, profile: Profile | None) -> None:
    """Raises if `data` asks for a spacing that the examples were not given when they were read."""
    ingested = {image.spacing for image in profile.wholes.values() if image.spacing} if profile else set()
    if data.spacing and not (ingested and data.spacing in {"median", *ingested}):
        raise ImagenormError(
            f"spacing: the examples were not resampled to {spacing_text(data.spacing)}, and no longer have their "
            "affines. Give that spacing to ImageExampleGen."
        )


def configured_function(data: Data, profile: Profile | None, paths: list[str]) -> Configured:
    """Returns the `preprocessing_fn` of a config, with the options that it leaves open inferred from the data."""
    if profile is not None:
        keys = {name: name for name in profile.traits}
        for name in set(data.features) - set(keys):
            raise ImagenormError(f"The examples have no feature {name!r}. {suggestion(name, keys)}")
        features = {name: data.feature(name) for name in keys}
        features = piece_features(features, profile.pieces) if profile.pieces else features
        features = {name: feature.replace(image=feature.image.without_spacing()) for name, feature in features.items()}
        source_pass = SourcePass(features, profile.traits, for_pipeline=True)
    else:
        chunks = records.chunks([(path, path, None) for path in paths], data)
        keys = chunks[0].image_keys
        source_pass = SourcePass({name: data.feature(name) for name in keys}, for_pipeline=True)
        # Only the dtype is safe to take from the first images: the decoder refuses any other.
        is_open = any(not (image.shape or (image.size and image.channels)) for image in source_pass.declared.values())
        is_typed = all(image.dtype or image.depth for image in source_pass.declared.values())
        count = None if is_open else 0 if is_typed else _DTYPE_SAMPLES  # None reads every header.
        source_pass = source_pass.with_headers_of(itertools.islice(source_pass.read(chunks), count))
    specs = {name: source_pass.features[name].normalization(source_pass.images[name]) for name in keys}
    return Configured(
        keys, source_pass.images, specs, _carried_keys(data, profile) if profile and profile.pieces else ()
    )


def _carried_keys(data: Data, profile: Profile) -> tuple[str, ...]:
    """Returns the keys of the statistics of whole images that the steps need, and checks that patches carry them."""
    adaptive = adaptive_features({name: data.feature(name) for name in profile.wholes}, profile.wholes)
    needed = whole_statistics.describe(adaptive, profile.wholes)
    for key in (key for key in needed if needed[key] != profile.carried.get(key)):
        raise ImagenormError(
            f"{needed[key]['of']}: a step takes statistics of each whole image, and the patches carry none or others. "
            "Give ImageExampleGen the same `normalize`."
        )
    return (*needed, FIRST_PATCH) if needed else ()
