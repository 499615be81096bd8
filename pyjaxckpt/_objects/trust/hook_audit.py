"""Find the classes whose hooks a load would run on a function that the file chose."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

from ..._arrays import jax_internals
from ..._errors import FormatError
from ..._format.graph import nodes, ordering
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.paths import BASE
from ..libraries import adapter_for, has_role, is_own
from ..reflect import classes, lookup
from ..reflect.lookup import ABSENT
from . import own_hooks
from .policy import Policy

_PLAIN_CONTAINERS = (nodes.Dict, nodes.List, nodes.Tuple)


class HookAudit:
    """Finds the classes whose hooks a load would run on values that hold a stored function.

    A hook that calls `self._mapping.items()` calls whatever the file put there, and a call is not
    sandboxed. So being admitted by default is not enough for such a class.
    """

    def __init__(
        self, graph: Graph, objects: dict[str, Any], policy: Policy, spellings: dict[str, str]
    ) -> None:
        self._graph = graph
        self._nodes = graph.nodes
        self._objects = objects
        self._policy = policy
        self._spellings = spellings
        self._doubtful = {
            name
            for name, spelling in spellings.items()
            if lookup.is_class(objects.get(name)) and policy.doubts_hooks(spelling, objects[name])
        }
        # For the program's own classes: the methods that their hooks call.
        self._calls = {
            name: own_hooks.methods_called_by(objects[name])
            for name in spellings
            if lookup.is_class(objects.get(name))
            and is_own(lookup.home_of(objects[name]))
            and not policy.was_given_class(objects[name])
        }
        self._doubtful.update(
            name for name in self._calls if own_hooks.cannot_be_read(objects[name])
        )
        self._inert: set[int] = set()
        self._around_ducks: dict[frozenset[str], set[int]] = {}
        self._found: set[str] = set()

    def exposed(self, start: Any, order: Sequence[int]) -> set[str]:
        """The stored names of such classes, among the nodes that will be built."""
        with_code = [i for i in order if type(self._nodes[i]) not in _PLAIN_CONTAINERS]
        self._found.update(filter(None, map(self._class_whose_code_runs, with_code)))
        self._find_unchecked_fetchers(start, order)
        self._find_ducks(with_code)
        hashed: list[int] = []
        flattened = []
        wrappers = {name for name, obj in self._objects.items() if _is_wrapper_class(obj)}
        if self._doubtful:
            keys = (self._nodes[index].hashed_values() for index in order)
            hashed = ordering.targets(itertools.chain.from_iterable(keys))
        for index in with_code if self._doubtful else ():
            node = self._nodes[index]
            hooks = node.traits.hooks
            if hooks == "hashes":
                hashed.append(index)
            elif node.own_name in wrappers:
                flattened.append(index)
            elif hooks == "unflattens":
                self._judge(node.own_name, index)
        self._descend(hashed, is_hashed=True)
        self._descend(flattened, is_hashed=False)
        return self._found

    def _find_ducks(self, order: Sequence[int]) -> None:
        """Note the program's own classes whose hooks would take a stored function for a method."""
        for index in order if any(self._calls.values()) else ():
            name = self._nodes[index].own_name
            if self._calls.get(name) and name not in self._found:
                self._found.update([name] if self._holds_duck(index, self._calls[name]) else [])

    def _holds_duck(self, start: int, methods: frozenset[str]) -> bool:
        """Whether something beneath a node has a callable value under one of these names."""
        if methods not in self._around_ducks:
            holders = collections.defaultdict(list)
            for index, node in enumerate(self._nodes):
                for target in ordering.targets(node.values()):
                    holders[target].append(index)
            ducks = [i for i, node in enumerate(self._nodes) if self._is_duck(node, methods)]
            # A hook may call a function among its own fields, which is what the field is for.
            outer = [holder for duck in ducks for holder in holders[duck]]
            self._around_ducks[methods] = ordering.with_all_holders(outer, holders.__getitem__)
        return start in self._around_ducks[methods]

    def _is_duck(self, node: nodes.Node, methods: frozenset[str]) -> bool:
        if not isinstance(node, (nodes.Object, nodes.NamedTuple)):
            return False
        is_aliased = isinstance(node, nodes.Object) and node.aliased
        base = self._graph.node_of(dict(node.named()).get(BASE)) if is_aliased else None
        pairs = [*node.named(), *getattr(base, "items", ())]
        return any(n in methods and type(v) is Ref and self._may_be_called(v) for n, v in pairs)

    def _find_unchecked_fetchers(self, start: Any, order: Sequence[int]) -> None:
        """Note code that takes attributes by name, where the file could give it any name.

        An instance is checked when it is built, and so is a tree definition. The class as a value,
        or one of its functions, would escape that.
        """
        fetchers = {name for name in self._spellings if self._fetches_names(name)}
        self._found.update(fetchers & {start.name} if type(start) is Ref else ())
        for index in order if fetchers else ():
            node = self._nodes[index]
            if node.own_name in fetchers and not isinstance(node, nodes.Object):
                self._found.add(node.own_name)
            unchecked = node.values()[1:] if self._is_checked_treedef(node) else node.values()
            self._found.update(v.name for v in unchecked if type(v) is Ref and v.name in fetchers)

    def _is_checked_treedef(self, node: nodes.Node) -> bool:
        first = node.values()[0] if node.codec_name == "treedef" else None
        cls: Any = self._objects.get(first.name) if type(first) is Ref else None
        adapter = adapter_for(cls) if lookup.is_class(cls) else None
        return bool(adapter and adapter.check_treedef)

    def _fetches_names(self, name: str) -> bool:
        obj = self._objects.get(name)
        if not callable(obj):
            return False
        owner = obj if lookup.is_class(obj) else lookup.owner_of(obj)
        if owner is None or not has_role(owner, "fetches_names"):
            return False
        is_given = self._policy.was_given(self._spellings[name], obj)
        return not is_given and not self._policy.was_given_class(owner)

    def _class_whose_code_runs(self, index: int) -> str | None:
        """The name of a class that this node needs more of than its being admitted by default."""
        node = self._nodes[index]
        traits = node.traits
        if traits.hooks == "runs_class":
            origin = self._graph.origin_of(node.values()[0])
            name = origin.name if type(origin) is Ref else ""
            if type(origin) is Ref and origin.node >= 0:
                raise FormatError(f"the class of a {node.codec_name} is not a name.", "graph")
        elif isinstance(node, nodes.Object) and nodes.EXTENDED in traits.features:
            name = node.cls if node.setstate == "required" or self._hides_behaviour(node) else ""
        else:
            return None
        cls = self._objects.get(name)
        is_refused = name in self._spellings and lookup.is_class(cls)
        needs_trust = isinstance(node, nodes.Codec) and node.record.needs_trust
        allows = self._policy.was_given_class if needs_trust else self._policy.may_run_code_of
        return name if is_refused and not allows(cls) else None  # type: ignore[arg-type]

    def _hides_behaviour(self, node: nodes.Object) -> bool:
        """Whether the node overrides a method, or puts a callable in the place of a property."""
        cls = self._objects.get(node.cls)
        if not node.overrides or not lookup.is_class(cls):
            return False
        layout, values = classes.ClassLayout(cls), dict(node.named())  # type: ignore[arg-type]
        for name in node.overrides:
            value = values[name]
            if isinstance(self._graph.node_of(value), nodes.Skipped):
                continue
            if layout.has_method(name) or (type(value) is Ref and self._may_be_called(value)):
                return True
        return False

    def _descend(self, queue: list[int], *, is_hashed: bool) -> None:
        seen = set(queue)
        for index in queue:
            node = self._nodes[index]
            if node.traits.hooks == "opaque":
                continue
            cls = self._objects.get(node.own_name)
            if lookup.is_class(cls) and not _looks_inside(cls, is_hashed):
                continue
            values = node.values()
            if node.traits.hooks == "defines_tree" and not is_hashed and type(values[0]) is Ref:
                self._found.update(self._doubtful & {values[0].name})  # it will be unflattened
            self._judge(node.own_name, index)
            queue += [child for child in set(ordering.targets(values)) if child not in seen]
            seen.update(ordering.targets(values))

    def _judge(self, name: str, index: int) -> None:
        if name in self._doubtful and name not in self._found and self._holds_code(index):
            self._found.add(name)

    def _holds_code(self, start: int) -> bool:
        queue = [start]
        seen = set()
        for index in queue:
            for value in self._nodes[index].values():
                if type(value) is not Ref or value.node in seen or value.node in self._inert:
                    continue
                if self._may_be_called(value):
                    return True
                if value.node >= 0:
                    seen.add(value.node)
                    queue.append(value.node)
        self._inert |= seen
        return False

    def _may_be_called(self, value: Ref) -> bool:
        """Whether a value is callable. An untrusted name counts, so that one retry is enough."""
        if value.node < 0:
            return bool(value.name) and callable(self._objects.get(value.name, callable))
        node = self._nodes[value.node]
        if node.traits.role == "function" or (
            isinstance(node, nodes.Codec) and node.record.is_callable
        ):
            return True
        cls: Any = self._objects.get(node.own_name, type) if node.own_name else None
        return lookup.is_class(cls) and lookup.class_member(cls, "__call__") is not ABSENT


def _is_wrapper_class(obj: Any) -> bool:
    """Whether it is a wrapper, whose adapter may unflatten what it wraps to rebuild it."""
    return lookup.is_class(obj) and lookup.class_member(obj, "__wrapped__") is not ABSENT


def _looks_inside(cls: Any, is_hashed: bool) -> bool:
    if jax_internals.is_pytree_node(cls) or classes.is_namedtuple(cls):
        return True
    return is_hashed and lookup.class_member(cls, "__hash__") is not object.__hash__
