"""Every way in which a graph and today's classes disagree, found before anything is built."""

import enum
import platform
from typing import Any

from msgspec import UNSET, structs

from ..._errors import MismatchError, warn
from ..._format.graph import nodes, paths
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.traversal import edges, first_visits
from ..._runtime.display import bullets, one_line
from ..encoding.encode import version_of
from ..kinds.custom import CODECS
from ..kinds.functions import closures
from ..libraries import adapter_for
from ..reflect import lookup
from ..reflect.classes import Layout, Layouts
from .edits import Given
from .resolve import Resolved


class Default:
    """A field that the file lacks, to be made by its class."""

    def __init__(self, make: Any) -> None:
        self.make = make


class Comparison:
    def __init__(self, graph: Graph, resolved: Resolved) -> None:
        self._graph, self._resolved = graph, resolved
        self.layouts = Layouts()
        self.codes: dict[int, Any] = {}  # of each closure node
        self._problems: dict[str, int] = {}  # with the first node that has it
        self._fitted: dict[int, nodes.Node] = {}
        self._filled: dict[str, None] = {}

    def check(self, order: list[int], start: Any, prefix: str, libraries: dict[str, str]) -> Graph:
        """Raise for every difference, or return the graph with defaults for the new fields."""
        graph, resolved = self._graph, self._resolved
        for index in order:
            node = graph.nodes[index]
            if isinstance(node, nodes.Closure):
                problems = self._closure(index, node)
            elif node.own_name in resolved.objects:
                problems = self._instance(index, node, resolved.objects[node.own_name])
            else:
                continue
            for problem in problems:
                self._problems.setdefault(f"{node.own_name}: {problem}", index)
        if self._problems or resolved.missing:
            raise self._error(order, start, prefix, libraries)
        if self._filled:
            warn(
                f"these fields are not in the file, and got their defaults:{bullets(self._filled)}"
            )
        return graph.with_nodes(self._fitted)

    def _closure(self, index: int, node: nodes.Closure) -> list[str]:
        if node.site in self._resolved.objects:  # `rename` gave a function to use in its place
            return []
        if (site := self._resolved.sites.get(node.site)) is None:
            return []
        if (code := closures.choose(node, site)) is None:
            return ["no function there is the one that was saved: it was edited or removed"]
        self.codes[index] = code
        return closures.differences(node, site, code)

    def _instance(self, index: int, node: Any, cls: Any) -> list[str]:
        if not lookup.is_class(cls):
            return [f"it was a class, and is now a {type(cls).__name__}"]
        if isinstance(node, nodes.Custom):
            if cls not in CODECS:
                return ["it was saved by a codec, and has none here: call pyjaxckpt.register"]
            if (version := CODECS[cls].version) < node.version:
                return [f"its codec has version {version}, and the file needs {node.version}"]
            return []
        if isinstance(node, nodes.Enum):
            if not issubclass(cls, enum.Enum):
                return ["it is no longer an enum"]
            return [f"it has no member {m!r}" for m in node.members if m not in cls.__members__]
        layout = self.layouts[cls]
        if isinstance(node, nodes.Pytree):
            is_custom = layout.is_node and not layout.is_namedtuple and cls.__module__ != "builtins"
            is_custom = is_custom and cls.__module__ != "collections"
            return [] if is_custom else ["it is not a registered pytree node here"]
        had_base = getattr(node, "base", UNSET) is not UNSET
        if not layout.is_plain or (layout.has_base and not layout.is_namedtuple) != had_base:
            return ["it is now another kind of class, whose instances cannot be built from this"]
        return self._fields(index, node, layout)

    def _fields(self, index: int, node: Any, layout: Layout) -> list[str]:
        declared, problems = layout.defaults, []
        is_same = [name for name, _ in node.fields] == list(declared)
        if (
            is_same
            and not node.attributes
            and isinstance(node, nodes.NamedTuple) == layout.is_namedtuple
        ):
            return []
        stored = dict(node.fields + node.attributes)
        if len(stored) < len(node.fields) + len(node.attributes):
            return ["two of its fields were renamed to one name"]
        for name, value in node.fields:
            if name in declared:
                continue
            if type(value) is Given and value.missing:
                if declared or not layout.mentions(name):
                    raise value.missing
            elif declared or not layout.has_dict or not layout.mentions(name):
                problems.append(f"the field {name!r} was removed")
        others = [pair for pair in stored.items() if pair[0] not in declared]
        for name, _ in others:
            if (problem := layout.objection(name)) and not problems:
                problems.append(f"the stored attribute {name!r} {problem}")
        unset = () if layout.is_namedtuple else getattr(node, "unset", ())
        for name, make in declared.items():
            if name not in stored and name not in unset:
                stored[name] = Default(make)
                if make is None:
                    problems.append(f"the field {name!r} is new, and has no default")
                else:
                    self._filled[f"{node.cls}: {name}"] = None
        if layout.slots and not declared and not adapter_for(layout.cls):
            problems += [
                f"the slot {name!r} is new"
                for name in layout.slots
                if name not in (*stored, *unset)
            ]
        fields = [(name, stored[name]) for name in declared if name in stored]
        if layout.is_namedtuple:
            self._fitted[index] = nodes.NamedTuple(node.cls, fields, others)
        elif isinstance(node, nodes.NamedTuple):
            self._fitted[index] = nodes.Object(node.cls, fields, others)
        else:
            self._fitted[index] = structs.replace(node, fields=fields, attributes=others)
        return problems

    def _error(
        self, order: list[int], start: Any, prefix: str, libraries: dict[str, str]
    ) -> MismatchError:
        graph = self._graph
        where = {ref.node: path for ref, path in first_visits(graph, start, prefix)}
        users = {start.name: prefix} if type(start) is Ref else {}
        for index in sorted(order):
            node, here = graph.nodes[index], where.get(index, prefix)
            users.setdefault(node.own_name, here)
            for step, value in edges(graph, node):
                if type(value) is Ref and value.name not in users:
                    users[value.name] = paths.extend(here, step)
        found = [(f"{n}: {why}", users.get(n, prefix)) for n, why in self._resolved.missing.items()]
        found += [(problem, where.get(index, prefix)) for problem, index in self._problems.items()]
        lines = [f"{problem} (at {paths.shown(path)})" for problem, path in found]
        return MismatchError(
            f"the checkpoint does not match this program:{bullets(lines)}\n"
            f"{versions_then_and_now(libraries)}\n"
            "For what has moved, pass rename={'old.module:Name': NewClass}; for a field,"
            " rename={('module:Class', 'old'): 'new' or None}; to supply a value,"
            " replace={'tree.path': value}. If it cannot be bridged, install the versions that"
            " saved it, or take the weights with select=, load_into or load_arrays."
        )


def versions_then_and_now(libraries: dict[str, str]) -> str:
    def now(package: str) -> str:
        return platform.python_version() if package == "python" else version_of(package) or "absent"

    changed = [f"{p} {then} then, {now(p)} now" for p, then in libraries.items() if then != now(p)]
    same = [f"{package} {then}" for package, then in libraries.items() if then == now(package)]
    parts = [*changed, *([f"then and now {', '.join(same)}"] if same else [])]
    return one_line(f"Versions: {'; '.join(parts) or 'not recorded'}.", 2000)
