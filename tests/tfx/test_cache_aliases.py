"""The digest that finds cached totals again: the same for the same graph, and another for any other."""

import tensorflow as tf

from helpers import skip_module_on_arm

skip_module_on_arm()

import imagenorm
from imagenorm.tfx.components.transform import cache_aliases


def digest(shift=1.0, **options):
    @tf.function
    def shifted(pixels):  # It is traced anew each time, so it gets another name, and its assertions another order.
        for bound in range(5):
            tf.debugging.Assert(tf.size(pixels) > -bound, [bound])
        return pixels + shift

    def preprocessing_fn(inputs):
        return {"image": imagenorm.transform.normalize(shifted(inputs["image"]), imagenorm.Normalize(**options))}

    return cache_aliases.trace_with_digest(preprocessing_fn, {"image": tf.TensorSpec([None, 8, 8, 3])})[1]


def test_the_digest_changes_with_the_graph_and_the_options_alone():
    assert digest() == digest()
    assert len({digest(), digest(shift=2.0), digest(method="minmax"), digest(per="global"), None}) == 5
    assert digest(clip=(1, 99)) != digest(clip=(2, 98))  # Only the analyzer knows these.
    assert digest(shift=tf.ones([8, 8, 3])) is None  # Its values are not in the graph.


def test_only_our_analyzers_entries_are_found_under_their_earlier_keys(tmp_path):
    ours, stock = b"v1_PTransform[imagenorm_1#ptransform#merge]-", b"v1_CombineAccumulate[mean]-"
    old, new = ([label + sign * 20 for label in (ours, stock)] for sign in (b"\xff", b"\xfe"))
    cache_aliases.note(str(tmp_path), "graph", old)
    assert cache_aliases.earlier_keys(str(tmp_path), "graph", new) == {old[0]: new[0], new[1]: new[1]}
    for other in ("another graph", None):
        assert cache_aliases.earlier_keys(str(tmp_path), other, new) == {key: key for key in new}
