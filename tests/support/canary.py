"""Put the name of a marker wherever a file can, and see whether admitted code looks it up.

python tests/support/canary.py   tries every admitted name under an audit hook, and prints its finds
"""

import contextlib
import dataclasses
import dis
import importlib
import inspect
import io
import json
import sys
import warnings
from pathlib import Path

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
from flax import nnx

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.crafted import call, codec, craft, expression, name, tuple_of, var

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._objects.encoding.encode import encode
from pyjaxckpt._objects.reflect import lookup
from pyjaxckpt._objects.trust.admitted import recorded

MARKER = "canary_marker"
BASES = (eqx.Module, nn.Module, nnx.Pytree, nnx.Variable)
SEEN = []


class _Marker:
    def __get__(self, obj, cls=None):
        # Libraries list the members of classes, which is no lookup by a file's name.
        if obj is not None:
            SEEN.append("lookup")
        return lambda *args, **keywords: None


@contextlib.contextmanager
def marked_bases():
    for base in BASES:
        type.__setattr__(base, MARKER, _Marker())
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        for base in BASES:
            type.__delattr__(base, MARKER)


def _attempt(action, *args, **keywords):
    with contextlib.suppress(Exception):
        return action(*args, **keywords)
    return None


def _stored(obj):
    """The nodes of a live object, as `craft` takes them."""
    graph = encode(obj).graph

    def inlined(value):
        node = graph.node_of(value)
        return value if node is None else node.refill(list(map(inlined, node.values())))

    return inlined(graph.root)


def _attributes_of(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    code = getattr(inspect.unwrap(cls.__init__), "__code__", None)
    steps = dis.get_instructions(code) if code else ()
    return list(dict.fromkeys(step.argval for step in steps if step.opname == "STORE_ATTR"))


def _instances(text, cls):
    """Instances with the marker's name in each attribute in turn, and a module in the others."""
    is_linen = issubclass(cls, nn.Module) or "bridge" in text
    other = _stored(nn.Dense(1) if is_linen else eqx.nn.Identity())
    attributes = _attributes_of(cls)
    for chosen in [None, *attributes]:
        for value in (MARKER, tuple_of(MARKER)) if chosen else (None,):
            pairs = [(one, value if one == chosen else other) for one in attributes]
            is_declared = dataclasses.is_dataclass(cls)
            yield nodes.Object(text, **{"fields" if is_declared else "attributes": pairs})


def _holders(held):
    """Stored functions that call and subscript a value."""
    keywords = nodes.Dict([("method", MARKER)])
    yield codec("partial", held, tuple_of(), keywords, tuple_of())
    getter = codec("itemgetter", tuple_of(MARKER))
    yield expression(call(var("get"), var("held")), get=getter, held=held)


def _use(obj):
    for action in (hash, repr, jax.tree.leaves, lambda x: next(iter(x)), lambda x: x(np.ones(1))):
        _attempt(action, obj)
    for method in ("compute", "reset", "update"):  # what a program calls on a model's metrics
        _attempt(lambda method=method: getattr(obj, method)())


def _call_with_marker(function):
    """Call it with the marker's name for each parameter in turn, and a module for the others."""
    signature = _attempt(inspect.signature, function)
    parameters = list(signature.parameters.values()) if signature else []
    module = nn.Dense(1) if "apply" in repr(function) else eqx.nn.Identity()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    for chosen in parameters:
        args = [MARKER if one is chosen else module for one in required]
        is_keyword = chosen not in required and chosen.kind is not chosen.VAR_POSITIONAL
        made = _attempt(function, *args, **({chosen.name: MARKER} if is_keyword else {}))
        if lookup.is_class(function):
            _use(made)


def _rebuilt_from_definition(cls):
    """An instance that comes from a stored GraphDef, and so has met no check of instances."""
    for attribute in _attributes_of(cls):
        blank = _attempt(cls)
        if isinstance(blank, nnx.Pytree):
            vars(blank)[attribute] = (MARKER,)
            yield _attempt(lambda blank=blank: nnx.merge(*ckpt.loads(ckpt.dumps(nnx.split(blank)))))


def finds(text):
    """Whether a file with no trust can make the code of one name look the marker up."""
    _attempt(importlib.import_module, text.partition(":")[0])
    found = lookup.find(text)
    SEEN.clear()
    if callable(found):
        _call_with_marker(_attempt(ckpt.loads, craft(name(text))))
    if lookup.is_class(found) and not issubclass(found, tuple):
        for number, instance in enumerate(_instances(text, found)):
            for root in (instance, *(() if number else _holders(instance))):
                _use(_attempt(ckpt.loads, craft(root)))
        for rebuilt in _rebuilt_from_definition(found) if issubclass(found, nnx.Pytree) else ():
            _use(rebuilt)
    return list(dict.fromkeys(SEEN))


def _audit(event, args):
    is_outward = event.startswith(
        ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn")
    )
    if is_outward or (event.startswith(("open", "import", "os.")) and MARKER in str(args[:1])):
        SEEN.append(event)


if __name__ == "__main__":
    sys.addaudithook(_audit)
    tried = [text for text in recorded() if "<" not in text and "__wrapped__" not in text]
    with marked_bases():
        results = {text: finds(text) for text in tried}
    print(json.dumps({"tried": len(tried), "finds": {k: v for k, v in results.items() if v}}))
