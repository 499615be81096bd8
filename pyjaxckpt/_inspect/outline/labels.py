"""One-line descriptions of values. Whatever comes from a file is cut short and escaped."""

from typing import Any

from msgspec import UNSET

from ..._format import scalars
from ..._format.graph import nodes
from ..._format.graph.nodes import Node, Ref
from ..._format.manifest import ArrayHeader, Sharding
from ..._io.document import Unreadable
from ..._runtime.display import one_line
from .source import source_of

WIDTH = 72
_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB")
_PREFIXES = {"rest": "*", "rest_keywords": "**"}


def size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    power = min((count.bit_length() - 1) // 10, len(_UNITS))
    return f"{count / 1024**power:,.1f} {_UNITS[power - 1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def of_array(array: ArrayHeader) -> str:
    if isinstance(array, Unreadable):
        return f"unreadable: {one_line(array.problem, 200)}"
    if array.prng:  # the last axis holds the words of one key
        return f"key<{one_line(array.prng, 40)}>{list(array.shape[:-1])}"
    return f"{array.dtype}{list(array.shape)}"


def of_placement(array: ArrayHeader, shardings: list[Sharding]) -> str:
    """All that `of_array` leaves out, where it is not the usual."""
    notes = [
        {"numpy": "numpy", "scalar": "numpy scalar"}.get(array.kind, ""),
        "weak" * array.weak,
        "big-endian" * array.big_endian,
        of_sharding(shardings[array.sharding]) if array.sharding >= 0 else "",
    ]
    return ", ".join(filter(None, notes))


def of_sharding(sharding: Sharding) -> str:
    platform = one_line(sharding.platform, 20)
    memory = "" if sharding.memory in ("", "device") else f" in {one_line(sharding.memory, 20)}"
    if sharding.mesh is UNSET:
        return f"on {platform}:{sharding.devices[0]}{memory}"
    groups = ["*".join(one_line(name, 20) for name in group) or "None" for group in sharding.spec]
    mesh = ", ".join(f"{one_line(axis.name, 20)}={axis.size}" for axis in sharding.mesh)
    return f"P({', '.join(groups)}) on {platform} mesh({mesh}){memory}"


def of_plain(value: Any) -> str:
    """A value that is neither a node nor an array."""
    if type(value) is not Ref:
        return _literal(value)
    return one_line(value.name, 200) if value.name else repr(scalars.parse_float(value.float))


def _literal(value: Any) -> str:
    if isinstance(value, (str, bytes)):
        return repr(value[:WIDTH]) + ("..." if len(value) > WIDTH else "")
    if isinstance(value, int) and value.bit_length() > 200:
        return f"an integer of {value.bit_length():,} bits"
    return repr(value)


def of_node(node: Node) -> str:
    if isinstance(node, nodes.Scalar):
        return _literal(node.value())
    if isinstance(node, nodes.Enum):
        members = [*node.members, *([str(node.bits)] if node.bits or not node.members else [])]
        return one_line(f"{_short(node.cls)}.{'|'.join(members)}", WIDTH)
    if isinstance(node, nodes.Lambda):
        parameters = ", ".join(_PREFIXES.get(p.kind, "") + p.name for p in node.parameters)
        return one_line(f"lambda {parameters}".rstrip() + f": {source_of(node.body)}", 200)
    if isinstance(node, nodes.Closure):
        return f"closure {one_line(node.site, 200)}"
    if isinstance(node, nodes.Codec):
        return node.codec
    if node.own_name:
        return _short(node.own_name)
    return {"marker": "object()", "skipped": "(skipped)"}.get(node.kind, node.kind)


def _short(name: str) -> str:
    return one_line(name.partition(":")[2], WIDTH)


def inline(node: Node, parts: list[tuple[str, str]]) -> str:
    """A node and its contents on one line, given each step with the text of its value."""
    texts = ", ".join(text for _, text in parts)
    if type(node) is nodes.List:
        return f"[{texts}]"
    if type(node) is nodes.Tuple:
        return f"({texts}{',' * (len(parts) == 1)})"
    if type(node) is nodes.Dict:
        return "{" + ", ".join(f"{step}: {text}" for step, text in parts) + "}"
    if isinstance(node, nodes.Items) or (isinstance(node, nodes.Codec) and len(parts) == 1):
        return f"{of_node(node)}({texts})"
    if not parts and not isinstance(node, (nodes.Object, nodes.NamedTuple, nodes.Keyed)):
        return of_node(node)
    named = ", ".join(f"{step}={text}" if step else text for step, text in parts)
    if isinstance(node, nodes.Lambda):
        return f"{of_node(node)}  where {named}"
    return f"{of_node(node)}({named})"
