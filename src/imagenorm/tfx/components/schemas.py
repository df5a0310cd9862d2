"""Builds schemas for examples that come without one."""

import collections
from collections.abc import Mapping

import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform.tf_metadata.schema_utils import schema_from_feature_spec

FILE_NAME = "schema.pbtxt"
_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


def of_examples(dtypes: Mapping[str, str], lengths: Mapping[str, int]) -> schema_pb2.Schema:
    """Returns the schema of single values of these `dtypes`, and of lists of floats of these `lengths`."""
    scalars = {key: tf.io.FixedLenFeature([], tf.as_dtype(name)) for key, name in dtypes.items()}
    lists = {key: tf.io.FixedLenFeature([length], tf.float32) for key, length in lengths.items()}
    return schema_from_feature_spec(scalars | lists)


def infer(records: list[bytes]) -> schema_pb2.Schema:
    """Infers a schema from serialized examples. A feature is dense if every record gives it the same length."""
    lengths: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    for record in records:
        for key, feature in tf.train.Example.FromString(record).features.feature.items():
            if kind := feature.WhichOneof("kind"):
                lengths[key, kind].append(len(getattr(feature, kind).value))
    spec = {}
    for (key, kind), feature_lengths in sorted(lengths.items()):
        is_dense = len(feature_lengths) == len(records) and len(set(feature_lengths)) == 1 and feature_lengths[0] > 0
        shape = [] if feature_lengths[0] == 1 else [feature_lengths[0]]
        spec[key] = tf.io.FixedLenFeature(shape, _DTYPES[kind]) if is_dense else tf.io.VarLenFeature(_DTYPES[kind])
    return schema_from_feature_spec(spec)
