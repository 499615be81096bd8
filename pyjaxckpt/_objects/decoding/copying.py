"""The one copier: live objects made again around other values, by the loader's own builder.

So a copy keeps sharing and cycles, runs state hooks, and has methods, closures and keys that lead
to the new objects.
"""

import functools
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec

from ..._errors import UnsupportedError
from ..._format.graph import nodes
from ..._format.graph.nodes import Graph
from ..kinds import stand_ins
from ..kinds.custom import USER_CODECS
from ..kinds.functions import interpret
from ..kinds.kind import Given, Kind, Loading
from ..kinds.table import KINDS
from ..libraries import stored_class
from .build import Builder

_Changes = Mapping[str, set[str]]  # for each group of a function's values, the names that change


class Original(msgspec.Struct, frozen=True, gc=False):
    """The live object that a node is to be a copy of, and the live values that it holds."""

    obj: Any
    values: Sequence[Any]


class _AllTrusted:
    """The classes of live objects are the program's own choice."""

    def may_use(self, cls: type, name: str) -> bool:
        return True

    def may_run_code_of(self, cls: type) -> bool:
        return True

    def may_hold(self, function: Any) -> bool:
        return True

    def scope(self) -> Hashable:
        return None


class Copier(Builder):
    """Builds each node that has an original from that object's own class or code.

    Any other node is a stored one, for which `stored` says what its names stand for.
    """

    def __init__(
        self,
        graph: Graph,
        originals: Mapping[int, Original],
        stored: Loading | None = None,
        arrays: Mapping[int, Any] | None = None,
    ) -> None:
        self._live = Loading(graph, _AllTrusted())
        super().__init__(graph, stored or self._live, arrays or {})
        self.originals = originals
        self._cells: dict[int, types.CellType] = {}  # by the id of the cell that each replaces

    def _loading_for(self, index: int) -> Loading:
        return self._live if index in self.originals else self._loading

    def _kind_of(self, index: int) -> Kind:
        original = self.originals.get(index)
        node = self._graph.nodes[index]
        if original is None:
            return KINDS[type(node)]
        obj = original.obj
        if isinstance(obj, stand_ins.StandIn):
            return stand_ins.kind_like(obj)
        if isinstance(node, (nodes.Lambda, nodes.Closure)):
            return self._function_kind(node, original)
        if node.own_name:  # each time, since two classes share a name when a cell is run again
            classes = type(obj).__mro__
            is_custom = type(node) is nodes.Custom
            cls = next(c for c in classes if c in USER_CODECS) if is_custom else stored_class(obj)
            self._live.objects[node.own_name] = cls
        return KINDS[type(node)]

    def _function_kind(self, node: nodes.Lambda | nodes.Closure, original: Original) -> Kind:
        function = original.obj
        if type(function) is not types.FunctionType:
            raise UnsupportedError(
                "it leads to the objects that are being filled, and cannot be made again around"
                " the new ones. Leave it out of the template, and make it after the load."
            )
        changes = _changes_of(node, original)
        trust = interpret.trust_of(function)
        # Only an expression can hold a global of its own. A loaded one keeps its limits.
        if trust or not changes[node.groups[0]] <= set(function.__code__.co_freevars):
            return Kind(
                record=nodes.Lambda,
                make=lambda built, _: interpret.allocate(built, trust or _AllTrusted()),
                fill=KINDS[nodes.Lambda].fill,
            )
        return Kind(
            record=type(node),
            make=lambda built, _: self._allocate(function, built, changes),
            fill=functools.partial(_fill_function, changes),
        )

    def _allocate(self, function: Any, node: nodes.Node, changes: _Changes) -> types.FunctionType:
        replaced = changes[node.groups[0]]
        cells = tuple(
            self._cells.setdefault(id(cell), types.CellType()) if name in replaced else cell
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
        )
        copy = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
        )
        functools.update_wrapper(copy, function)
        copy.__dict__ = dict(function.__dict__)
        copy.__kwdefaults__ = function.__kwdefaults__ and dict(function.__kwdefaults__)
        return copy


def _changes_of(node: nodes.Node, original: Original) -> _Changes:
    olds = iter(original.values)
    return {
        group: {
            name
            for (name, value), old in zip(getattr(node, group), olds)
            if (value.obj if type(value) is Given else value) is not old
        }
        for group in node.groups
    }


def _fill_function(changes: _Changes, function: Any, node: nodes.Node, _: Loading) -> None:
    code = function.__code__
    variables, defaults, *attributes = (
        {name: value for name, value in getattr(node, group) if name in changes[group]}
        for group in node.groups
    )
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        if name in variables:
            cell.cell_contents = variables[name]
    positional = function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
    function.__defaults__ = tuple(defaults.pop(*pair) for pair in zip(names, positional)) or None
    if defaults:
        function.__kwdefaults__ |= defaults
    for name, value in attributes[0].items() if attributes else ():
        setattr(function, name, value)
