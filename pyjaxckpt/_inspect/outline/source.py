"""A stored lambda's body, written much as its author wrote it. It is only ever shown."""

from ..._format import scalars
from ..._format.graph import expressions
from ..._format.graph.nodes import Expression, Ref

_INFIX = dict(
    zip(
        (*expressions.BINARY, "and", "or"),
        "+,-,*,/,//,%,**,@,<<,>>,&,|,^,==,!=,<,<=,>,>=,is,is not,in,not in,and,or".split(","),  # noqa: SIM905
        strict=True,
    )
)
_PREFIX = {"neg": "-", "pos": "+", "invert": "~", "not": "not ", "star": "*", "star_star": "**"}
_NEED_BRACKETS = {*_INFIX, *expressions.UNARY, "if", "lambda"}


def source_of(tree: Expression) -> str:
    """Write an expression as Python. It recurses, since a valid one is never deeply nested."""
    op = tree.op
    args = [source_of(arg) for arg in tree.args]
    tight = [
        f"({text})" if arg.op in _NEED_BRACKETS else text for arg, text in zip(tree.args, args)
    ]
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(tight)
    if op in _PREFIX:
        return _PREFIX[op] + tight[0]
    match op:
        case "const":
            value = tree.value
            return repr(scalars.parse_float(value.float) if isinstance(value, Ref) else value)
        case "var":
            return tree.name
        case "attr":
            return f"{tight[0]}.{tree.name}"
        case "item":
            return f"{tight[0]}[{args[1]}]"
        case "slice":
            return ":".join("" if text == "None" else text for text in args).removesuffix(":")
        case "tuple":
            return f"({', '.join(args)}{',' * (len(args) == 1)})"
        case "list" if len(args) == 1 and _is_comprehension(tree.args[0]):
            return args[0].removeprefix("*")
        case "list":
            return f"[{', '.join(args)}]"
        case "dict":
            return "{" + ", ".join(f"{k}: {v}" for k, v in zip(args[::2], args[1::2])) + "}"
        case "call" | "method":
            return f"{tight[0]}{f'.{tree.name}' if tree.name else ''}({', '.join(args[1:])})"
        case "keyword":
            return f"{tree.name}={args[0]}"
        case "lambda":
            return f"lambda {', '.join(tree.names)}: {args[0]}"
        case "if":
            return f"{tight[1]} if {tight[0]} else {tight[2]}"
    conditions = "".join(f" if {text}" for text in tight[2:])
    return f"[{args[1]} for {', '.join(tree.names or [tree.name])} in {tight[0]}{conditions}]"


def _is_comprehension(tree: Expression) -> bool:
    return tree.op == "star" and tree.args[0].op in ("for", "for_each")
