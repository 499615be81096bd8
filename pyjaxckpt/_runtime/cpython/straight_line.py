"""The body of a lambda that has no source text, read back from its instructions.

Only code with no branch is recovered. An instruction that is not listed here ends the attempt,
so a new Python can make this refuse more, and cannot make it guess.
"""

import ast
import dis
from types import CodeType
from typing import Any

_IGNORED = frozenset({"RESUME", "PUSH_NULL", "PRECALL", "COPY_FREE_VARS", "NOP", "EXTENDED_ARG"})
_VARIABLES = frozenset(
    {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL", "LOAD_DEREF"}
    | {"LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"}
)
_UNARY = {
    "UNARY_NEGATIVE": ast.USub,
    "UNARY_POSITIVE": ast.UAdd,
    "UNARY_INVERT": ast.Invert,
    "UNARY_NOT": ast.Not,
}


def recover(code: CodeType) -> ast.expr | None:
    stack: list[Any] = []
    keywords: tuple[str, ...] = ()

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for instruction in dis.get_instructions(code):
        name = instruction.opname
        value = instruction.argval
        count = instruction.arg or 0
        if name in _IGNORED:
            continue
        if name in _VARIABLES:
            stack += map(ast.Name, value if isinstance(value, tuple) else [value])
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST") or (
            name == "LOAD_COMMON_CONSTANT" and instruction.argrepr == repr(value)
        ):
            stack.append(ast.Constant(value))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(ast.Attribute(stack.pop(), value))
        elif name in _UNARY:
            stack.append(ast.UnaryOp(_UNARY[name](), stack.pop()))
        elif name == "BINARY_SUBSCR" or (name, instruction.argrepr) == ("BINARY_OP", "[]"):
            stack.append(ast.Subscript(*pop(2)))
        elif name in ("BINARY_OP", "COMPARE_OP"):
            operation = _operation(instruction.argrepr, *pop(2))
            if operation is None:
                return None
            stack.append(operation)
        elif name == "BINARY_SLICE":
            bounds = ast.Slice(*pop(2))
            stack.append(ast.Subscript(stack.pop(), bounds))
        elif name == "BUILD_SLICE":
            stack.append(ast.Slice(*pop(count)))
        elif name in ("BUILD_TUPLE", "BUILD_LIST"):
            stack.append((ast.Tuple if name == "BUILD_TUPLE" else ast.List)(pop(count)))
        elif name == "LIST_EXTEND" and count == 1:
            extension = ast.Starred(stack.pop())
            stack[-1].elts.append(extension)
        elif name == "KW_NAMES":
            keywords = code.co_consts[count]
        elif name in ("CALL", "CALL_KW"):
            keywords = stack.pop().value if name == "CALL_KW" else keywords
            if len(stack) <= count:
                return None
            named = [ast.keyword(*pair) for pair in zip(keywords, pop(len(keywords)))]
            positional = pop(count - len(keywords))
            keywords = ()
            stack.append(ast.Call(stack.pop(), positional, named))
        elif name != "RETURN_VALUE":
            return None
    return stack[0] if len(stack) == 1 else None


def _operation(symbol: str, left: ast.expr, right: ast.expr) -> ast.expr | None:
    try:
        parsed: Any = ast.parse(f"a {symbol} b").body[0]
    except SyntaxError:
        return None
    operation = getattr(parsed, "value", None)
    if isinstance(operation, ast.BinOp):
        return ast.BinOp(left, operation.op, right)
    return ast.Compare(left, operation.ops, [right]) if isinstance(operation, ast.Compare) else None
