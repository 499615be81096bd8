"""The record that says how one node kind is saved and loaded, and the state that kinds share."""

import dataclasses
import types
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from ..._format.graph.nodes import Closure, Graph, Node
from ..reflect import global_references
from ..reflect.classes import ClassLayouts
from ..reflect.nested_functions import Site
from .budget import Budget
from .names import Namer

# One level of an object: a node that holds its live children, a name, or None for an array.
Description: TypeAlias = Node | str | None
Describe: TypeAlias = Callable[[Any], Description]


class Saving:
    """What has been worked out so far in one save."""

    def __init__(self, *, is_template: bool = False) -> None:
        # A template is only copied, so it needs no hints of identity and no source.
        self.is_template = is_template
        self.unsaved: dict[int, set[str]] = {}  # by a template object's id: what a save leaves out
        self.namer = Namer()
        self.layouts = ClassLayouts()
        # By the ids of a nested function's code and globals. The code is held to keep its id.
        self.sites: dict[tuple[int, int], tuple[types.CodeType, Site, Closure]] = {}
        self.class_members: dict[type, tuple[str, dict[str, Any]]] = {}
        self.members_by_shape: dict[tuple[Any, ...], dict[str, Any]] = {}
        self.origins: dict[Any, None] = {}  # of the stand-ins
        self._cell_numbers: dict[int, int] = {}

    @property
    def libraries_of_stand_ins(self) -> dict[str, str]:
        """As the files that they came from say."""
        return {key: text for origin in self.origins for key, text in origin.libraries.items()}

    def number_of(self, cell: types.CellType) -> int:
        """The number under which the functions of this file share a variable."""
        return self._cell_numbers.setdefault(id(cell), len(self._cell_numbers) + 1)


class ClassTrust(Protocol):
    """What building needs to ask of the trust policy."""

    def may_use(self, cls: type, name: str) -> bool:
        """Whether a stored function may run this property or method of the class's instances."""

    def may_run_code_of(self, cls: type) -> bool:
        """Whether the class is the program's own, or is in `trust`."""

    def may_hold(self, function: Any) -> bool:
        """Whether the result may have this function of the program's, which it does not name."""

    def scope(self) -> Hashable:
        """Equal for two loads only if they give the same answers."""


class Loading:
    """What the names of a file stand for in this program, and the state of one load."""

    def __init__(self, graph: Graph, trust: "ClassTrust") -> None:
        self.find_holder: Callable[[str], Any] = global_references.find
        self.graph = graph
        self.trust = trust
        self.objects: dict[str, Any] = {}
        self.sites: dict[str, Site] = {}
        self.missing: dict[str, str] = {}  # each name that leads nowhere, with the reason
        self.budget = Budget()
        self.withheld: set[int] = set()  # the nodes that lack trust for where they are
        self.layouts = ClassLayouts()
        self.codes: dict[tuple[str, str, bool], types.CodeType | None] = {}  # of closures
        self.held_functions: dict[Any, list[Any]] | None = None  # of the program, found on demand
        self.places: Container[str] = ()  # where the program that saved the file held functions
        self.is_static: Callable[[], bool] = lambda: False  # of the node that is being built
        self.private_ids: Callable[[], set[int]] = set  # of the objects that only that node holds
        self.shared_cells: dict[int, types.CellType] = {}
        self.plain_shapes: dict[tuple[Any, ...], bool] = {}  # by a class and attribute names


class Given:
    """A live object of the caller's, in the place of a stored value."""

    __slots__ = ("missing", "obj")

    def __init__(self, obj: Any, missing: Exception | None = None) -> None:
        self.obj = obj
        self.missing = missing  # for a field that the file lacks: the error if the class does too


class Default(NamedTuple):
    """In the place of a field that the file lacks, the class's way to make one."""

    make: Any


class Fit(NamedTuple):
    """How a stored node compares with today's code."""

    problems: Sequence[str] = ()
    node: Node | None = None  # the node to build instead, if the class has changed
    defaulted: Sequence[str] = ()  # the fields that get their defaults
    changed_globals: Sequence[str] = ()  # what a function will read differently than it did


FITS = Fit()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kind:
    """The way in and the way out of one kind. Its record in `nodes.py` has its traits.

    `make`, `fill` and `finish` get a copy of the node that holds the built values. The exception
    is a mutable node on a cycle: `make` must return it empty, and gets references in the place
    of the values that are on that cycle.
    """

    record: type[Node]
    # Gives the function that describes instances of a class, or None if they are of another kind.
    describer: Callable[[type, Saving], Describe | None] = lambda cls, saving: None
    # Asked of each node that has a name, before anything is built.
    compare: Callable[[Any, Loading], Fit] | None = None
    make: Callable[[Any, Loading], Any]
    fill: Callable[[Any, Any, Loading], None] | None = None
    # Runs once all of a cycle is filled. Off a cycle, what it returns takes the object's place.
    finish: Callable[[Any, Any, Loading], Any] | None = None
