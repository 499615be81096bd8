"""Write a tree as nested Python objects, and number it into the text form."""

import struct
from typing import Any

Json = dict[str, Any]
_PACKING = {"uint8": "B", "int16": "h", "int32": "i", "uint32": "I", "float32": "f", "float64": "d"}


class Node(dict[str, Any]):
    """One node, wherever it is used. Its members hold other nodes and arrays directly."""


class Array(dict[str, Any]):
    """An array of the text form. `shards` says how to store it, if not as one raw block."""

    shards: list[Json] | None = None

    def stored_as(self, *shards: Json) -> "Array":
        self.shards = list(shards)
        return self


def node(kind: str, cls: str | None = None, /, **members: Any) -> Node:
    return Node(kind=kind, **({} if cls is None else {"class": cls}), **members)


def array(
    path: str = "",
    dtype: str = "uint8",
    data: bytes = b"\1\2\3\4",
    shape: Any = (4,),
    kind: str = "numpy",
    **members: Any,
) -> Array:
    """`path` is stated by each case and never computed, so that it tests the rules of Paths."""
    return Array(path=path, kind=kind, dtype=dtype, shape=list(shape), **members, hex=data.hex())


def pack(dtype: str, numbers: Any) -> bytes:
    return struct.pack(f"<{len(numbers)}{_PACKING[dtype]}", *numbers)


def jax(path: str, numbers: Any, shape: Any = None, dtype: str = "float32", **more: Any) -> Array:
    shape = [len(numbers)] if shape is None else shape
    return array(path, dtype, pack(dtype, numbers), shape, "jax", **more)


def key(shape: Any = (2,), **members: Any) -> Array:
    data = pack("uint32", range(shape[0] * shape[-1] if len(shape) > 1 else shape[0]))
    return array("", "uint32", data, shape, "key", **{"prng": "threefry2x32"} | members)


def real(text: Any) -> Json:
    return {"float": text}


def name(text: Any) -> Json:
    return {"name": text}


def list_of(*items: Any) -> Node:
    return node("list", items=items)


def tuple_of(*items: Any) -> Node:
    return node("tuple", items=items)


def dict_of(*entries: Any, **named: Any) -> Node:
    return node("dict", items=[*entries, *named.items()])


def fields(**named: Any) -> list[Any]:
    return list(named.items())


def instance(**members: Any) -> Node:
    return node("object", "app:Thing", **members)


def codec(which: str, /, **named: Any) -> Node:
    return node("codec", codec=which, fields=fields(**named))


def closure(**members: Any) -> Node:
    return node("closure", **{"site": "app:make.<locals>.inner", "alone": True} | members)


def op(which: str, /, *args: Any, **members: Any) -> Json:
    return {"op": which, **({"args": args} if args else {}), **members}


def var(text: str) -> Json:
    return op("var", name=text)


def const(value: Any) -> Json:
    return op("const", value=value)


def function(body: Any, parameters: str = "x", **members: Any) -> Node:
    """`parameters` is like "x rest:args": each is positional, unless it gives its kind."""
    split = [word.rpartition(":") for word in parameters.split()]
    listed = [{"name": word, "kind": kind or "positional"} for kind, _, word in split]
    return node("lambda", parameters=listed, body=body, **members)


def nested(wrap: Any, inner: Any, times: int) -> Any:
    for _ in range(times):
        inner = wrap(inner)
    return inner


def doubled(times: int) -> Node:
    """A few nodes whose size is 2 ** (times + 1) - 2."""
    return nested(lambda inner: tuple_of(inner, inner), tuple_of(), times)


def cycle(outer: Node, wrap: Any = lambda inner: inner, member: str = "items") -> Node:
    """Makes `outer` hold `wrap(outer)`, as its one item or its one named value."""
    outer[member] = [wrap(outer)] if member == "items" else [("next", wrap(outer))]
    return outer


def text_form(root: Any, **members: Any) -> tuple[Json, list[Array]]:
    """Numbers the nodes breadth first, which is not the order of pyjaxckpt's writer."""
    nodes: list[Node] = []
    arrays: list[Array] = []
    numbers: dict[int, int] = {}
    names: set[str] = set()

    def plain(item: Any) -> Any:
        if isinstance(item, (Node, Array)):
            word, table = ("node", nodes) if isinstance(item, Node) else ("array", arrays)
            if id(item) not in numbers:
                numbers[id(item)] = len(table)
                table.append(item)
            return {word: numbers[id(item)]}
        if isinstance(item, dict):
            found = [item.get("class"), item.get("site"), item.get("name") if len(item) < 2 else ""]
            names.update(text for text in found if text and isinstance(text, str))
            return {member: plain(value) for member, value in item.items()}
        return list(map(plain, item)) if isinstance(item, (list, tuple)) else item

    graph = {"root": plain(root), "nodes": [plain(dict(each)) for each in nodes]}
    listed = {"names": sorted(names)} if names else {}
    text = {"jaxckpt": 1, **listed, **members, "arrays": list(map(dict, arrays)), "graph": graph}
    return text, arrays
