"""What compiled code reads from its globals, and what it imports. Nothing here runs it."""

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Literal, NamedTuple

from ..probes import probed
from . import PYTHON
from .bytecode import is_function

_PADDING = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL")
_CONSTANTS = ("LOAD_COMMON_CONSTANT", "LOAD_CONST", "LOAD_SMALL_INT")
_CELLS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Step(NamedTuple):
    kind: Literal["attribute", "item"]
    key: str | int

    def __str__(self) -> str:
        return f".{self.key}" if self.kind == "attribute" else f"[{self.key}]"


class Read(NamedTuple):
    """A variable, with the attributes and constant items that are then taken from it."""

    name: str
    steps: tuple[Step, ...] = ()
    is_deferred: bool = False  # it is read when a function is called, and not where it is defined


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class Uses(NamedTuple):
    reads: tuple[Read, ...]
    imports: tuple[Import, ...]
    assigned: frozenset[str]  # the globals that a function assigns to
    cells: tuple[Read, ...]  # of the variables of the functions around it
    assigned_cells: frozenset[str]


def _sample() -> object:
    """Never called: the probe reads its instructions."""
    from os import sep

    return Step.__dict__["kind"], Uses.__dict__.get("reads", 1), sep


def _probe(uses_of: object) -> bool:
    members = Step("attribute", "__dict__")
    reads = [("Step", (members, Step("item", "kind"))), ("Uses", (members, Step("item", "reads")))]
    expected: object = (tuple((*read, True) for read in reads), (("os", 0, ("sep",)),))
    return callable(uses_of) and uses_of(_sample.__code__)[:2] == expected


@probed(PYTHON, "find the globals that a function reads", _probe)
@functools.lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    """What some code uses, with the functions and classes inside it."""
    reads: dict[Read, None] = {}
    imports: dict[Import, None] = {}
    cells: dict[Read, None] = {}
    assigned = set()
    assigned_cells = set()
    pending = [(code, False)]
    for current, is_inside_function in pending:
        is_deferred = is_inside_function or is_function(current)
        pending += [(c, is_deferred) for c in current.co_consts if isinstance(c, CodeType)]
        listed = [step for step in dis.get_instructions(current) if step.opname not in _PADDING]
        own_names = set()  # those of a class's body, which hide the globals
        for index, instruction in enumerate(listed):
            name = instruction.argval
            if instruction.opname in _GLOBALS and name not in own_names:
                reads[Read(name, tuple(_steps_from(listed, index + 1)), is_deferred)] = None
            elif instruction.opname in _CELLS and name in code.co_freevars:
                cells[Read(name, tuple(_steps_from(listed, index + 1)), True)] = None
            elif instruction.opname in ("STORE_DEREF", "DELETE_DEREF") and name in code.co_freevars:
                assigned_cells.add(name)
            elif instruction.opname == "STORE_NAME":
                own_names.add(name)
            elif instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                assigned.add(name)
            elif instruction.opname == "IMPORT_NAME":
                level, names = (earlier.argval for earlier in listed[index - 2 : index])
                imports[Import(name, level, names or ())] = None
    return Uses(
        tuple(reads), tuple(imports), frozenset(assigned), tuple(cells), frozenset(assigned_cells)
    )


def _steps_from(listed: Sequence[dis.Instruction], index: int) -> Iterator[Step]:
    while index < len(listed):
        step, length = _first_step(listed[index : index + 4])
        # Where two branches join, the step may be taken from the other branch's value.
        if step is None or any(one.is_jump_target for one in listed[index : index + length]):
            return
        yield step
        index += length


def _first_step(window: Sequence[dis.Instruction]) -> tuple[Step | None, int]:
    """The step that these instructions begin with, and how many of them it takes."""
    first, *rest = window
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        for count, call in enumerate(rest[1:], 1) if first.argval == "get" else ():
            is_constant = _is_key(rest[0]) and rest[count - 1].opname in _CONSTANTS
            if is_constant and call.opname == "CALL" and call.arg == count:
                return Step("item", rest[0].argval), count + 2
        return Step("attribute", first.argval), 1
    if _is_key(first) and rest and (rest[0].opname == "BINARY_SUBSCR" or rest[0].argrepr == "[]"):
        return Step("item", first.argval), 2
    return None, 0


def _is_key(instruction: dis.Instruction) -> bool:
    return instruction.opname in _CONSTANTS and type(instruction.argval) in (str, int)
