"""SPEC.md, "Expressions": the operators, and which trees are well formed."""

from typing import TYPE_CHECKING, Literal

from msgspec import UNSET, UnsetType

from .. import limits
from ..records import Record, Text
from ..scalars import parse_float
from .values import Ref, Value, graph_fault

if TYPE_CHECKING:
    from .nodes import Lambda


class Parameter(Record, frozen=True):
    name: Text
    kind: Literal["positional_only", "positional", "rest", "keyword_only", "rest_keywords"]


class Expression(Record, frozen=True):
    op: str
    args: "list[Expression]" = []
    name: Text = ""
    names: list[Text] = []
    value: Value | UnsetType = UNSET


UNARY = ("neg", "pos", "invert", "not")
BINARY = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift"),
    *("bitand", "bitor", "bitxor", "eq", "ne", "lt", "le", "gt", "ge"),
    *("is", "is_not", "in", "not_in"),
)
ARRAY_ATTRIBUTES = frozenset("T mT at dtype imag itemsize nbytes ndim real shape size".split())  # noqa: SIM905
ARRAY_METHODS = frozenset(
    """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot
    flatten item max mean min prod ravel repeat reshape round squeeze std sum swapaxes take trace
    transpose var""".split()  # noqa: SIM905
)
INDEX_UPDATE_METHODS = frozenset("add divide get max min multiply power set subtract".split())  # noqa: SIM905
DICT_METHODS = frozenset({"get", "items", "keys", "values"})
METHODS = ARRAY_METHODS | INDEX_UPDATE_METHODS | DICT_METHODS

_MANY = limits.SAFE_INTEGER
# The least and the most arguments, and the one other member that the operator takes.
_FORMS: dict[str, tuple[int, int, str]] = {
    "const": (0, 0, "value"),
    "var": (0, 0, "name"),
    "attr": (1, 1, "name"),
    "item": (2, 2, ""),
    "slice": (3, 3, ""),
    "tuple": (0, _MANY, ""),
    "list": (0, _MANY, ""),
    "dict": (0, _MANY, ""),
    "if": (3, 3, ""),
    "and": (2, _MANY, ""),
    "or": (2, _MANY, ""),
    "call": (1, _MANY, ""),
    "method": (1, _MANY, "name"),
    "star": (1, 1, ""),
    "keyword": (1, 1, "name"),
    "star_star": (1, 1, ""),
    "for": (2, _MANY, "name"),
    "for_each": (2, _MANY, "names"),
    "lambda": (1, 1, "names"),
    **dict.fromkeys(UNARY, (1, 1, "")),
    **dict.fromkeys(BINARY, (2, 2, "")),
}
OPERATORS = tuple(_FORMS)
_ONLY_INSIDE = {
    "star": ("call", "method", "tuple", "list"),
    "keyword": ("call", "method"),
    "star_star": ("call", "method"),
}
_PARAMETER_ORDER = ("positional_only", "positional", "rest", "keyword_only", "rest_keywords")


def check_lambda(node: "Lambda") -> None:
    kinds = [parameter.kind for parameter in node.parameters]
    ranks = list(map(_PARAMETER_ORDER.index, kinds))
    if ranks != sorted(ranks) or kinds.count("rest") > 1 or kinds.count("rest_keywords") > 1:
        raise graph_fault("its parameters are out of order")
    variables = [p.name for p in node.parameters] + [name for name, _ in node.captures]
    if len(set(variables)) < len(variables):
        raise graph_fault("two of its variables have one name")
    defaults = {name for name, _ in node.defaults}
    if not defaults <= {p.name for p in node.parameters if not p.kind.startswith("rest")}:
        raise graph_fault("it has a default for something that is not a parameter")
    optional = [p.name in defaults for p in node.parameters if p.kind.startswith("positional")]
    if optional != sorted(optional):
        raise graph_fault("a parameter without a default follows one with a default")
    _check(node.body, (frozenset(variables),), "", 1)


def _check(tree: Expression, scopes: tuple[frozenset[str], ...], parent: str, depth: int) -> None:
    if depth > limits.NESTING:
        raise limits.exceeded("the nesting of an expression", limits.NESTING)
    op = tree.op
    if op not in _FORMS:
        raise graph_fault(f"'{op}' is not an operator")
    least, most, member = _FORMS[op]
    present = {"value": tree.value is not UNSET, "name": tree.name, "names": tree.names}
    given = [name for name, is_there in present.items() if is_there]
    wrong_members = given != ([member] if member else []) and (op != "lambda" or bool(given))
    if (
        wrong_members
        or not least <= len(tree.args) <= most
        or (op == "dict" and len(tree.args) % 2)
    ):
        raise graph_fault(f"'{op}' has the wrong arguments")
    if len(set(tree.names)) < len(tree.names):
        raise graph_fault(f"'{op}' binds one name twice")
    if op in _ONLY_INSIDE and parent not in _ONLY_INSIDE[op]:
        raise graph_fault(f"'{op}' is out of place")
    if op == "var" and not any(tree.name in scope for scope in scopes):
        raise graph_fault(f"the variable '{tree.name}' is not defined")
    if op == "attr" and tree.name.startswith("__"):
        raise graph_fault(f"the attribute '{tree.name}' is not allowed")
    if op == "method" and tree.name not in METHODS:
        raise graph_fault(f"the method '{tree.name}' is not allowed")
    if isinstance(tree.value, Ref):
        if not tree.value.float or tree.value != Ref(float=tree.value.float):
            raise graph_fault("a constant holds a reference")
        parse_float(tree.value.float)
    binds = op in ("for", "for_each", "lambda")
    inner = (*scopes, frozenset(tree.names or [tree.name])) if binds else scopes
    for position, argument in enumerate(tree.args):
        is_subject = position == 0 and op in ("call", "method", "for", "for_each")
        _check(argument, scopes if is_subject else inner, "" if is_subject else op, depth + 1)
