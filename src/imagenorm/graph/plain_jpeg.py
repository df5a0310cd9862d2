"""Reads the header of one plain JPEG without a loop, which saves a served photograph a millisecond.

A plain JPEG has 8 bits and no EXIF or XMP, and its pixels follow at most 15 segments, within its first kilobyte.
"""

import numpy as np
import tensorflow as tf

from imagenorm.formats.photo_structure import SEGMENTS, Encoding, Headers, JpegSegment

WINDOW = 1024
_DOUBLINGS = 4
_FILE_START, _SCAN_START = 0xFFD8, 0xFFDA
_TABLE, _FRAME = 1, 2
_ROLES = {JpegSegment(2): _TABLE, JpegSegment(2, frame=1): _FRAME}


def read_header(start: tf.Tensor) -> tuple[tf.Tensor, Headers]:
    """Tells from its first `WINDOW` bytes whether a file is a plain JPEG, and gives its header as a batch of one."""
    head = tf.io.decode_raw(start, tf.uint8, fixed_length=WINDOW + 16)
    head = tf.cast(head, tf.int64)
    words = head[:-1] * 256 + head[1:]
    roles = [
        _ROLES.get(SEGMENTS.get((Encoding.JPEG, bytes([0xFF, marker])), JpegSegment(0)), 0) for marker in range(256)
    ]
    role = tf.gather(np.array(roles), tf.nn.relu(words[:-2] - 0xFF00))
    # From each offset, where a segment that began there would end. Other offsets lead to themselves.
    following = tf.minimum(np.arange(role.shape[0]) + tf.sign(role) * (words[2:] + 2), WINDOW)
    starts = tf.constant([2], tf.int64)
    for _ in range(_DOUBLINGS):
        starts = tf.concat([starts, tf.gather(following, starts)], 0)
        following = tf.gather(following, following)
    is_frame = tf.cast(tf.equal(tf.gather(role, starts), _FRAME), tf.int64)
    frame = tf.minimum(tf.reduce_sum(is_frame * starts), WINDOW)
    height, width = tf.unstack(tf.gather(words, frame + np.array([[5], [7]])))
    bits, colours = tf.unstack(tf.gather(head, frame + np.array([[4], [9]])))
    found = tf.stack([words[0], tf.gather(words, starts[-1]), tf.reduce_sum(is_frame), bits[0], tf.sign(colours[0])])
    header = Headers(*(tf.constant([int(field)], tf.int64) for field in Headers(Encoding.JPEG)))
    is_plain = tf.reduce_all(tf.equal(found, [_FILE_START, _SCAN_START, 1, 8, 1]))
    return is_plain, header._replace(height=height, width=width, colours=colours)
