"""Refuses, inside the graph, files that must not be decoded, and says why."""

import re

import numpy as np
import tensorflow as tf

from imagenorm.core.options import Image
from imagenorm.formats import problems, stored_arrays
from imagenorm.formats.photo_structure import DESCRIPTIONS, JPEG_BYTES, Encoding, Foreign, Headers
from imagenorm.formats.stored_arrays import DTYPE_NUMBERS
from imagenorm.graph.codecs import jpeg_halvings
from imagenorm.graph.headers import NO_DTYPE
from imagenorm.pixels import accepted

# What a bad file raises. The second comes when TensorFlow's message quotes the file's bytes.
FAILURES = (tf.errors.InvalidArgumentError, UnicodeDecodeError)
_DTYPE_NAMES = ["unknown", *(tf.as_dtype(number).name for number in range(1, 24)), "unknown"]


def refuse(failed: dict[str, tf.Tensor], **facts: tf.Tensor) -> tf.Operation:
    """Returns an assertion that fails on the first file with a problem.

    `failed` maps each message to a flag for each file. <name> in a message is replaced by the file's row
    of `facts[name]`.
    """
    has_problem = tf.stack(list(failed.values()), axis=1)
    # The padding keeps the message computable when there is no problem, or no file.
    file, kind = tf.unstack(tf.gather(tf.pad(tf.where(has_problem), [[0, 1], [0, 0]]), 0), 2)
    message = tf.gather([f"imagenorm: {text} (file <index> of the batch)" for text in failed], kind)
    message = tf.strings.regex_replace(message, "<index>", tf.strings.as_string(file))
    for name, fact in facts.items():
        rows = tf.gather(fact, tf.range(file, tf.minimum(file + 1, tf.shape(fact, tf.int64)[0])))
        text = tf.strings.reduce_join(rows if fact.dtype == tf.string else tf.strings.as_string(rows), separator=" x ")
        message = tf.strings.regex_replace(message, f"<{name}>", text)
    return tf.raw_ops.Assert(condition=~tf.reduce_any(has_problem), data=[message], summarize=-1)


def among(values: tf.Tensor, choices: list[int]) -> tf.Tensor:
    if len(choices) == 1:
        return tf.equal(values, choices[0])
    return tf.reduce_any(tf.equal(tf.expand_dims(values, -1), choices), axis=-1)


def check_headers(files: tf.Tensor, headers: Headers, image: Image) -> tf.Operation:
    """Returns an assertion that fails on the first file whose header shows that it cannot be decoded."""
    is_image_file = headers.format < int(Encoding.ARRAY)  # `Encoding` lists those formats first.
    sides = tf.stack([headers.height, headers.width], axis=1)
    area = tf.reduce_prod(tf.cast(sides, tf.float64), axis=1) * tf.cast(headers.frames, tf.float64)
    # The JPEG decoder rounds up when it shrinks, as -(-a // b) does.
    decoded_sides = -(-sides // tf.expand_dims(2 ** jpeg_halvings(headers, image), 1)) if image.prescale else sides
    is_huge = tf.equal(headers.format, int(Encoding.JPEG)) & (
        tf.reduce_prod(decoded_sides, axis=1) * headers.colours >= JPEG_BYTES
    )
    foreign = tf.where(is_huge, np.int64(Foreign.HUGE_JPEG), headers.foreign)
    dtypes = [DTYPE_NUMBERS[name] for name in accepted.dtypes(image)]
    failed = {
        problems.EMPTY: tf.equal(files, b""),
        stored_arrays.MASK_UNWANTED: tf.equal(headers.format, int(Encoding.MASKED)),
        "TIFF cannot be decoded in a graph; send its pixels instead": tf.equal(headers.format, int(Encoding.TIFF)),
        problems.unknown_format(image): tf.equal(headers.format, int(Encoding.UNKNOWN)),
        problems.BAD_HEADER: is_image_file & tf.equal(area, 0),
        problems.too_large("<size>", image): area > np.float64(image.max_pixels),
        "it is <kind>, which cannot be decoded in a graph; save it as PNG, or send its pixels": foreign > 0,
        problems.TOO_MANY_FRAMES: tf.equal(headers.dtype, NO_DTYPE),
        problems.wrong_dtype("<dtype>", image): ~among(headers.dtype, dtypes),
    }
    if not accepted.takes_files(image):
        failed[problems.wants_arrays(image)] = is_image_file
    names = tf.gather(_DTYPE_NAMES, tf.minimum(headers.dtype, len(_DTYPE_NAMES) - 1))
    kinds = tf.gather([DESCRIPTIONS.get(kind, "") for kind in Foreign], foreign)
    return refuse(failed, size=sides, dtype=names, kind=kinds)


def reason(error: Exception) -> str:
    """Extracts the cause of a failure from one of TensorFlow's long error messages."""
    if isinstance(error, UnicodeDecodeError):
        return problems.DAMAGED
    text = getattr(error, "message", None) or str(error)
    our_message = re.search(r"\[imagenorm: (.*?) \(file \d+ of the batch", text, re.DOTALL)
    if our_message:
        return our_message[1].replace("\\", "")
    lines = [line for line in text.splitlines() if line.strip() and not re.match(r"\s*\[\[", line)]
    cause = re.sub(r"\{\{.*?\}\}|\[Op:.*?\]|\[\[.*?\]\]", "", lines[-1] if lines else text).strip()
    return problems.damaged(cause)
