"""Find the values that are harmless as data, but not where the file has put them.

Admitted code calls methods by fixed names on whatever it is given, as in `value.replace(...)`. So a
value that such code can reach must have no method of such a name that does more than compute.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ..._format.graph import nodes, ordering
from ..._format.graph.nodes import Expression, Graph, Ref
from ..._format.graph.paths import BASE, SUBCLASS
from ..libraries import NNX, effects_of, guard_for, has_role, is_active, library_of
from ..reflect import lookup
from ..reflect.lookup import ABSENT
from .computing import (
    Judge,
    data_of_members,
    is_used_by_libraries,
    members_of,
    name_of,
    written_members_of,
)

_HELD = "it is held by a function or by a library's object"


class Exposure:
    """Has, for the nodes that will be built, each name that needs trust because of its place."""

    def __init__(
        self,
        graph: Graph,
        order: Sequence[int],
        values: Collection[str],
        objects: Mapping[str, Any],
        judge: Judge,
    ) -> None:
        """`values` has the names that are values, and not only the classes of instances."""
        self._values = values
        self.reasons: dict[str, str] = {}  # by the name to trust
        self.nodes: set[int] = set()  # those that must not be built without that trust
        self.names: set[str] = set()  # and the same for stored names
        self._graph = graph
        self._order = order
        self._objects = objects
        self._judge = judge
        self._made: dict[type, None] = {}  # the classes that the file holds, and so can call
        self._policy = judge.policy
        self._classes = {
            name: cls
            for name, cls in objects.items()
            if lookup.is_class(cls) and not judge.policy.was_given_class(cls)
        }
        stored = graph.nodes
        self._code = [i for i in order if type(stored[i]) in (nodes.Codec, nodes.Lambda)]
        self._taken = {name for i in self._code for name in self._attributes_taken(stored[i])}

    def _attributes_taken(self, node: nodes.Node) -> Iterator[str]:
        """The attributes that a stored lambda or getter takes."""
        if isinstance(node, nodes.Lambda):
            trees: list[Expression] = [node.body]
            for tree in trees:
                trees += tree.args
            yield from (tree.name for tree in trees if tree.op in ("attr", "method"))
        elif node.codec_name == "attrgetter":
            yield from (word for name in self._texts_in(node) for word in name.split("."))

    def _texts_in(self, getter: nodes.Node) -> list[str]:
        held = self._graph.node_of(getter.values()[0])
        return [value for value in (held.values() if held else ()) if type(value) is str]

    def _refuse(self, name: str, reason: str, index: int = -1, stored_name: str = "") -> None:
        if not self._policy.grants(name):
            self.reasons.setdefault(name, reason)
            self.nodes.update([index] if index >= 0 else [])
            self.names.update([stored_name] if stored_name else [])

    def check_classes_as_values(self, start: Any) -> None:
        """A class that is a value can be called, so its constructor must only compute."""
        held = {name: self._classes[name] for name in self._values if name in self._classes}
        judged = (name for name, cls in held.items() if not library_of(lookup.home_of(cls)))
        reasons = {name: self._judge.of_constructor(held[name]) for name in judged}
        for name, cls in held.items():
            if has_role(cls, "attribute_items"):
                reasons[name] = "its items are its attributes, methods included"
        if not reasons:
            return
        reached = self._reach(ordering.targets([start]), self._offered)
        offered = [start, *(value for index in reached for value in self._offered(index))]
        for name in sorted({value.name for value in offered if type(value) is Ref}):
            if name in reasons and not reasons[name]:
                self._made[held[name]] = None
            if reasons.get(name):
                reason = f"the file holds the class itself, and {reasons[name]}"
                self._refuse(name, reason, stored_name=name)

    def _offered(self, index: int) -> list[Any]:
        """A node's values, without the classes that it keeps only to say what something is."""
        node = self._graph.nodes[index]
        if isinstance(node, nodes.Object):
            hidden = {SUBCLASS, "__orig_class__"}
            is_read = "type" in self._taken or "type" in self._judge.attributes
            hidden |= {"type"} if NNX.is_graph_definition(node.cls) and not is_read else set()
            return [v for name, v in zip(node.value_names(), node.values()) if name not in hidden]
        if isinstance(node, nodes.Codec) and not node.record.is_callable:
            names_a_class = node.fields[0][0] in ("class", "type") and node.codec != "recipe"
            return node.values()[1:] if names_a_class else node.values()
        return node.values()

    def check_held_values(self) -> None:
        """Find the values with effects that a stored function or a library's object can reach."""
        self._check_item_getters()
        known = None
        # Each member that passes may take more attributes, and make more instances.
        while known != (len(self._judge.attributes), len(self._judge.made)):
            known = len(self._judge.attributes), len(self._judge.made)
            self._check_methods_by_name()
            self._check_made_instances()
            self._check_stored_values()
            self._check_unbound_methods()

    def _check_unbound_methods(self) -> None:
        """Code that has a class can call its methods with any object for `self`."""
        used = self._taken | self._judge.attributes
        for cls in self._made | self._judge.handed_on:
            for member in members_of(cls) if not self._policy.was_given_class(cls) else ():
                is_used = member in used or (
                    member != "setup" and is_used_by_libraries(cls, member)
                )
                is_method = is_used and not member.startswith("__")
                if is_method and (reason := self._judge.of_unbound_member(cls, member)):
                    why = f"code may take this method from its class, and {reason}"
                    self._refuse_all_code(name_of(cls, member), why)

    def _classes_that_code_makes(self) -> list[type]:
        return [c for c in self._made | self._judge.made if not library_of(lookup.home_of(c))]

    def _check_made_instances(self) -> None:
        """An instance that stored code makes is within the reach of all stored code."""
        for cls in self._classes_that_code_makes():
            for member, reason in self._unsafe_members(cls).items():
                self._refuse_all_code(member or lookup.plain_name(cls), reason)

    def _refuse_all_code(self, name: str, reason: str) -> None:
        self._refuse(name, reason)
        if name in self.reasons:
            self.nodes.update(filter(self._is_callable, self._order))
            self.names.update(self._values)

    def _check_stored_values(self) -> None:
        stored = self._graph.nodes
        effects = {i: self._effects_of(stored[i]) for i in self._code}
        unsafe = {name: self._unsafe_members(cls) for name, cls in self._classes.items()}
        defaults = self._unsafe_defaults()
        if not (any(effects.values()) or any(unsafe.values()) or defaults):
            return
        for index in self._reach_from(self._is_active):
            name = stored[index].own_name
            if effects.get(index):
                self._refuse(effects[index], f"{_HELD}, which could call its methods", index)
            if index in defaults:
                self._refuse(name, f"{_HELD}, and {defaults[index]}", stored_name=name)
            for member, reason in unsafe.get(name, {}).items():
                self._refuse(member or name, reason, stored_name=name)

    def _unsafe_defaults(self) -> dict[int, str]:
        """By node, why the default of a field that the file leaves out does more than compute."""
        own = {n: c for n, c in self._classes.items() if not library_of(lookup.home_of(c))}
        fields = {name: self._judge.layouts[cls].defaults for name, cls in own.items()}
        reasons: dict[int, str] = {}
        for index in self._order if any(fields.values()) else ():
            node = self._graph.nodes[index]
            if fields.get(node.own_name) and isinstance(node, (nodes.Object, nodes.NamedTuple)):
                for field in fields[node.cls].keys() - dict(node.named()).keys():
                    reason = self._judge.of_default(own[node.cls], field)
                    reasons |= {index: reason} if reason else {}
        return reasons

    def _effects_of(self, node: nodes.Node) -> str:
        name = effects_of(node.codec_name, node.values())
        return "" if not name or self._policy.grants(name) else name

    def _unsafe_members(self, cls: type) -> dict[str, str]:
        """The reasons, by the names to trust. An empty name stands for the class."""
        if has_role(cls, "attribute_items"):
            return {"": f"{_HELD}, which could take any of its methods as an item"}
        names = [n for n in (*members_of(cls), *data_of_members(cls)) if not n.startswith("__")]
        used = self._taken | self._judge.attributes
        taken = (n for n in names if n in used or is_used_by_libraries(cls, n))
        reasons = {name: self._judge.of_member(cls, name) for name in taken}
        return {
            name_of(cls, name): f"its object is held by code that may use it, and {reason}"
            for name, reason in reasons.items()
            if reason
        }

    def _check_item_getters(self) -> None:
        """Wherever an `itemgetter` is, the program may apply it to anything in the file."""
        getters = (self._graph.nodes[index] for index in self._code)
        keys = {
            k for node in getters if node.codec_name == "itemgetter" for k in self._texts_in(node)
        }
        for name, cls in self._classes.items() if keys else ():
            is_member = (lookup.class_member(cls, key) is not ABSENT for key in keys)
            if has_role(cls, "attribute_items") and any(is_member):
                self._refuse(name, "an itemgetter names one of its methods", stored_name=name)

    def _check_methods_by_name(self) -> None:
        """A function that holds linen's `apply` can give it the name of any method of a module."""
        guarded = {name: obj for name, obj in self._objects.items() if guard_for(obj)}
        if not guarded:
            return
        owners = tuple(filter(None, map(lookup.owner_of, guarded.values())))
        reasons = {
            (cls, member): self._judge.of_member(cls, member)
            for cls in (*self._classes.values(), *self._classes_that_code_makes())
            if issubclass(cls, owners)
            for member in members_of(cls)
            if not member.startswith("__") and member != "setup"
        }
        if not any(reasons.values()):
            return

        def holds_one(index: int) -> bool:
            values = self._graph.nodes[index].values()
            return any(type(value) is Ref and value.name in guarded for value in values)

        def can_pass_keywords(index: int) -> bool:
            is_bound = self._graph.nodes[index].codec_name == "method" and holds_one(index)
            return not is_bound and self._is_active(index) and self._is_callable(index)

        callers = list(filter(can_pass_keywords, self._order))
        if any(map(holds_one, self._reach(callers, self._within_reach))):
            for (cls, member), reason in reasons.items():
                if reason:
                    why = f"a stored function may pass its name to apply, and {reason}"
                    self._refuse_all_code(name_of(cls, member), why)

    def _class_of(self, index: int) -> type | None:
        cls = self._objects.get(self._graph.nodes[index].own_name)
        return cls if lookup.is_class(cls) else None

    def _is_active(self, index: int) -> bool:
        """Whether the node's own code is the file's or a library's, and works on what it holds."""
        cls = self._class_of(index)
        return is_active(cls) if cls else self._is_callable(index)

    def _is_callable(self, index: int) -> bool:
        cls = self._class_of(index)
        if cls:
            return lookup.class_member(cls, "__call__") is not ABSENT
        return self._graph.nodes[index].is_function

    def _within_reach(self, index: int) -> list[Any]:
        """The values that code which has a node's object can get from it."""
        node = self._graph.nodes[index]
        if not isinstance(node, nodes.Object) or self._is_active(index):
            return node.values()
        cls = self._class_of(index)
        if cls and (library_of(lookup.home_of(cls)) or self._may_hand_out_values(cls)):
            return node.values()
        names = {BASE, *node.names_of_children(), *self._taken, *self._judge.attributes}
        return [value for name, value in zip(node.value_names(), node.values()) if name in names]

    def _may_hand_out_values(self, cls: type) -> bool:
        """Whether code can run one of the class's methods, which could return any attribute."""
        used = self._taken | self._judge.attributes
        members = written_members_of(cls)
        is_run = (n.startswith("__") or n in used or is_used_by_libraries(cls, n) for n in members)
        return has_role(cls, "attribute_items") or any(is_run)

    def _reach_from(self, is_root: Callable[[int], bool]) -> list[int]:
        """The nodes that some roots hold, at any depth. A root is among them only if it is held."""
        held = (v for index in filter(is_root, self._order) for v in self._within_reach(index))
        return self._reach(ordering.targets(held), self._within_reach)

    def _reach(self, starts: list[int], values_of: Callable[[int], list[Any]]) -> list[int]:
        return ordering.finish_order(starts, lambda i: ordering.targets(values_of(i)))[0]
