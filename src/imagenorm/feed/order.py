"""Decides the order in which each epoch reads the examples."""

from collections.abc import Callable

import tensorflow as tf

Reader = Callable[[tf.Tensor], tf.data.Dataset]  # From a vector of examples' numbers to each (number, example).

no_autograph = tf.autograph.experimental.do_not_convert


def seeds(seed: int | None) -> tf.data.Dataset:
    """Returns endless seeds for stateless random operations. Each pass over them gives other ones."""
    return tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, drop_remainder=True)


def epochs(read: Reader, count: int, *, shuffle: bool, seed: int | None) -> tf.data.Dataset:
    """Returns a dataset of `count` examples. With `shuffle`, each pass over it is a new permutation of them all."""

    def epoch(epoch_seed: tf.Tensor) -> tf.data.Dataset:
        numbers = tf.range(count, dtype=tf.int64)
        return read(tf.random.experimental.stateless_shuffle(numbers, epoch_seed) if shuffle else numbers)

    # Unlike `Dataset.shuffle`, this keeps eight bytes for each example, and a checkpoint holds only a seed and a place.
    return seeds(seed).take(1).flat_map(no_autograph(epoch)).apply(tf.data.experimental.assert_cardinality(count))
