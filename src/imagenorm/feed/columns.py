"""Holds the labels and numbers of a dataset's examples as tensors, from which the graph picks by number."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from imagenorm.config import LABEL, SOURCE
from imagenorm.feed.rows import Row
from imagenorm.targets.cell_reader import CellReader
from imagenorm.targets.table import TargetKind


def lookup(rows: Sequence[Row], cells: CellReader, classes: list[str]) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    """Returns a function from an example's number to its values other than images. A label becomes numbers."""
    values = [cells.read(row) for row in rows]
    dtypes = {key: dtype for key, dtype in cells.dtypes.items() if key not in (SOURCE, LABEL) or dtype != "string"}
    tables = {key: tf.constant([row[key] for row in values], dtype) for key, dtype in dtypes.items()}
    tables |= {key: tf.constant(np.array([row.carried[key] for row in rows])) for key in rows[0].carried}
    numbers = {name: number for number, name in enumerate(classes)}
    has_several = cells.kind == TargetKind.LABELS
    if has_several:  # Padded with -1, since a column for each class could take gigabytes.
        lists = [[numbers[name] for name in labels] for row in values if isinstance(labels := row[LABEL], list)]
        width = max(map(len, lists)) + 1
        tables[LABEL] = tf.constant(np.array([some + [-1] * (width - len(some)) for some in lists], np.int32))
    elif classes:
        tables[LABEL] = tf.constant([numbers[str(row[LABEL])] for row in values], tf.int32)

    def pick(number: tf.Tensor) -> dict[str, tf.Tensor]:
        row = {key: tf.gather(table, number) for key, table in tables.items()}
        return row | ({LABEL: tf.reduce_max(tf.one_hot(row[LABEL], len(classes)), axis=0)} if has_several else {})

    return pick
