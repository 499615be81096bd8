"""Compare the `globals` of a closure with today's. Files of release 1.1.0 have such summaries.

Later files have fingerprints instead.
"""

import enum
import itertools
import types
from typing import Any

import jax
import numpy as np
import xxhash

from ...._format.graph import nodes
from ...._runtime.cpython.reads import uses_of
from ...._runtime.display import one_line
from ...libraries import adapter_for
from ...reflect import contents
from ...reflect.classes import ClassLayouts

# A summary looks at only so much of a large value.
_MOST_VALUES = 2000
_LARGEST_ARRAY_BYTES = 64 << 10


def changes(
    node: nodes.Closure, code: types.CodeType, scope: dict[str, Any], layouts: ClassLayouts
) -> list[str]:
    found = []
    for name, then in node.globals:
        if all(read.name != name for read in uses_of(code).reads):  # it has been edited since
            continue
        now = _summary(scope[name], layouts) if name in scope else "not defined"
        if now != then:
            is_shown = not then.startswith("#") and not now.startswith("#")
            change = f"was {one_line(then, 60)}, and is {now}" if is_shown else "has changed"
            found.append(f"{name} {change if name in scope else 'is not defined'}")
    return found


def _summary(value: Any, layouts: ClassLayouts) -> str:
    """A number as it is written. Anything else is hashed, since it may be large or secret."""
    if type(value) in (bool, float, type(None)) or (type(value) is int and abs(value) < 2**63):
        return repr(value)
    digest = xxhash.xxh3_64()
    for item in itertools.islice(_unfolded(value, layouts), _MOST_VALUES):
        digest.update(_own_bytes(item))
    return f"#{digest.hexdigest()}"


def _unfolded(root: Any, layouts: ClassLayouts) -> Any:
    """Each value inside another, at each use: which scalars are one object varies between runs."""
    queue = [root]
    for item in queue:
        yield item
        # The order of a set, and the insides of code, differ between processes.
        is_opaque = isinstance(item, (set, frozenset, types.FunctionType, enum.Enum))
        if not is_opaque and len(queue) < _MOST_VALUES:
            queue += _data_in(item, layouts)


def _data_in(item: Any, layouts: ClassLayouts) -> list[Any]:
    """What an object holds, without the live state that its library's adapter leaves out."""
    adapter = adapter_for(type(item))
    if adapter is None:
        return contents.held_by(item, layouts)
    attributes = layouts[type(item)].attributes_of(item)
    adapter.prepare(item, attributes)
    return list(attributes.values())


def _own_bytes(item: Any) -> bytes:
    kind = type(item)
    if kind in contents.SCALARS or isinstance(item, (np.generic, enum.Enum)):
        return (hex(item) if kind is int else ascii(item)).encode()
    if not isinstance(item, contents.ARRAYS):
        keys = [key for key in item if type(key) is str][:_MOST_VALUES] if kind is dict else []
        return ascii([kind.__name__, keys]).encode()
    header = f"{item.dtype}{item.shape}".encode()
    if isinstance(item, jax.Array):
        if isinstance(item, jax.core.Tracer) or item.is_deleted() or not item.is_fully_addressable:
            return header
        item = item if isinstance(item.dtype, np.dtype) else jax.random.key_data(item)
    is_read = item.nbytes <= _LARGEST_ARRAY_BYTES and not item.dtype.hasobject
    return header + np.asarray(item).tobytes() if is_read else header
