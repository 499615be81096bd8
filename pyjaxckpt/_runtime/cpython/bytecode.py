"""What a function's instructions say about its variables. Nothing here runs them."""

import dis
import functools
import importlib.util
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ..probes import probed
from . import PYTHON


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """The code of each function and class that is written inside this one, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_codes(constant)


def is_function(code: CodeType) -> bool:
    """Whether the code is a function's, and not that of a class body or a comprehension."""
    is_written = code.co_name == "<lambda>" or "<" not in code.co_name
    return is_written and bool(code.co_flags & inspect.CO_NEWLOCALS)


@functools.lru_cache(maxsize=4096)
def instructions_text(code: CodeType) -> str:
    """All that the code does, without its name or where it is written. It suits one Python."""
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    constants = [_constant_text(constant) for constant in code.co_consts]
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return ascii([code.co_code, code.co_exceptiontable, counts, stars, names, constants])


def _constant_text(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return instructions_text(constant)
    if isinstance(constant, frozenset):  # its order differs between processes
        return sorted(map(ascii, constant))
    return hex(constant) if type(constant) is int else ascii(constant)


def _sample() -> Any:
    """Never called: the probes read its instructions."""
    import os.path as module

    total = 0

    def add() -> Any:
        nonlocal total
        total += 1
        return module

    return add


@probed(PYTHON, "find shared variables", lambda rebound: rebound(_sample.__code__) == {"total"})
@functools.lru_cache(maxsize=256)
def rebound_variables(outer: CodeType) -> frozenset[str]:
    """The variables that a function inside this one assigns to."""
    return frozenset(
        instruction.argval
        for code in nested_codes(outer)
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("STORE_DEREF", "DELETE_DEREF")
        and instruction.argval in code.co_freevars
    )


def _probe_imports(imported: Any) -> bool:
    return list(imported(_sample.__code__, None)) == [("module", "os.path")]


@probed(PYTHON, "find the modules that a function imports", _probe_imports)
def imported_cells(code: CodeType, package: str | None) -> Iterator[tuple[str, str]]:
    """Each cell that an import statement fills, with the dotted name of what it gets."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname != "IMPORT_NAME":
            continue
        level = steps[index - 2].argval
        is_from = steps[index - 1].argval is not None
        if level and not package:
            continue
        base = importlib.util.resolve_name("." * level + step.argval, package)
        bound = base.partition(".")[0]
        for later in itertools.takewhile(_is_part_of_import, steps[index + 1 :]):
            if later.opname == "IMPORT_FROM":
                bound = f"{base if is_from else bound}.{later.argval}"
            elif later.opname == "STORE_DEREF":
                yield later.argval, bound


def _is_part_of_import(step: dis.Instruction) -> bool:
    is_store = step.opname in ("STORE_DEREF", "STORE_FAST", "STORE_GLOBAL")
    return is_store or step.opname in ("IMPORT_FROM", "SWAP", "POP_TOP")


def span_of_definition(parent: CodeType, code: CodeType) -> Any:
    """The lines and columns of the `def` or `lambda` that made `code`. None if that is unclear."""
    # The instruction that loads a function's code spans its definition.
    spans = {step.positions for step in dis.get_instructions(parent) if step.argval is code}
    return spans.pop() if len(spans) == 1 else None
