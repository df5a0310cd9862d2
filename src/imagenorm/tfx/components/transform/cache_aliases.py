"""Finds cached totals again when tf.Transform's key for them has changed although the graph has not.

Its key hashes an operation's control inputs in the order of a Python set, which differs between processes, and the
decoder's assertions are such inputs. So each span's cache notes our analyzers' keys under a digest without them.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from imagenorm import files
from imagenorm.transform.trace import Trace, trace
from imagenorm.usercode.origins import own_version

_FILE_NAME = "aliases.json"
_OUR_ANALYZER = re.compile(rb"[\[#]imagenorm(_\d+)?#ptransform")
_HASH_BYTES = 20  # A key is the analyzer's label, and then a SHA-1.


def trace_with_digest(function: Callable[..., Any], specs: Mapping[str, tf.TypeSpec]) -> tuple[Trace, str | None]:
    """Traces a `preprocessing_fn` once, and returns what it does and its digest."""
    graphs = []

    def noting_graph(inputs: Mapping[str, Any]) -> Any:
        graphs.append(tf.compat.v1.get_default_graph())
        return function(inputs)

    traced = trace(noting_graph, specs)
    return traced, _digest(graphs[0], traced)


def _digest(graph: Any, traced: Trace) -> str | None:
    """Returns a digest of all that decides our analyzers' totals, or None if the graph uses tensors from outside."""
    if graph.external_captures:
        return None
    definition = graph.as_graph_def()
    library = {function.signature.name: function for function in definition.library.function}

    def of_attribute(value: Any) -> Any:
        if not (value.HasField("func") or value.list.func):
            return value.SerializeToString(deterministic=True)
        # A function's name holds a counter, so its body stands for it.
        functions = [library[named.name] for named in value.list.func or [value.func]]
        return [(of_nodes(function.node_def), sorted(function.ret.items())) for function in functions]

    def of_nodes(nodes: Iterable[Any]) -> str:
        described = [
            (
                node.name,
                node.op,
                [name for name in node.input if not name.startswith("^")],
                [(key, of_attribute(node.attr[key])) for key in sorted(node.attr) if not key.startswith("_")],
            )
            for node in nodes
        ]
        return hashlib.sha256(ascii(described).encode()).hexdigest()

    return hashlib.sha256(ascii((own_version(), traced.features, of_nodes(definition.node))).encode()).hexdigest()


def earlier_keys(span_folder: str, graph_digest: str | None, keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """Maps the key that each entry may be stored under in a span's cache to the one of `keys` that it has now."""
    aliases = _load(span_folder).get(graph_digest or "", {})
    return {bytes.fromhex(aliases.get(_label(key), key.hex())): key for key in keys}


def note(span_folder: str, graph_digest: str | None, keys: Iterable[bytes]) -> None:
    """Notes the keys of new entries. Those of other analyzers are left out, since the digest lacks their options."""
    ours = {_label(key): key.hex() for key in keys if _OUR_ANALYZER.search(key[:-_HASH_BYTES])}
    if graph_digest and ours:
        aliases = _load(span_folder)
        aliases[graph_digest] = aliases.get(graph_digest, {}) | ours
        files.write(os.path.join(span_folder, _FILE_NAME), json.dumps(aliases))


def _label(key: bytes) -> str:
    return key[:-_HASH_BYTES].decode()


def _load(span_folder: str) -> dict[str, dict[str, str]]:
    path = os.path.join(span_folder, _FILE_NAME)
    return json.loads(files.read_text(path)) if files.exists(path) else {}
