"""SPEC.md, "Jaxprs": a jaxpr to its body, which is made of tuples, strings and numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from ....._arrays.dtype_kinds import is_inexact
from ....._errors import UnsupportedError
from ....._format import limits
from . import jax_internals, primitives, values

# A custom rule usually calls its own function again, so it can be kept only to some order.
ORDERS = 2
_MOST_SEPARATE_RULES = 4
_CALLS = ("call", "closed_call", "core_call", "eval_jaxpr", "jit", "pjit")


def record(jaxpr: Any) -> tuple[Any, ...]:
    """The body of a jaxpr, whose constants become its first inputs."""
    return _Recorder(ORDERS).body(jaxpr, [*jaxpr.constvars, *jaxpr.invars], {})


def has_contexts(body: tuple[Any, ...]) -> bool:
    pending = [body]
    seen: set[int] = set()
    for items in pending:
        if len(items) == 2 and type(items[0]) is str and items[0] == primitives.CONTEXT:
            return True
        fresh = [item for item in items if type(item) is tuple and id(item) not in seen]
        seen.update(map(id, fresh))
        pending += fresh
    return False


class _Recorder:
    def __init__(self, orders: int, depth: int = 0) -> None:
        self._orders = orders
        self._depth = depth
        self._inner: dict[int, tuple[Any, Any]] = {}  # by id, with the jaxpr that has it

    def body(self, jaxpr: Any, inputs: Sequence[Any], constants: dict[Any, Any]) -> tuple[Any, ...]:
        atoms: dict[Any, Any] = {variable: number for number, variable in enumerate(inputs)}
        atoms |= {v: values.record_literal(value, _type(v)) for v, value in constants.items()}

        def atom(operand: Any) -> Any:
            if isinstance(operand, Literal):
                return values.record_literal(operand.val, _type(operand))
            return atoms[operand]

        count = len(inputs)
        equations = []
        for equation in jaxpr.eqns:
            name, parameters = self._operation(equation)
            operands = tuple(map(atom, equation.invars))
            equations.append((name, operands, tuple(parameters.items()), len(equation.outvars)))
            atoms.update((v, number) for number, v in enumerate(equation.outvars, count))
            count += len(equation.outvars)
        types = (tuple(values.record_type(_type(v)) for v in vs) for vs in (inputs, jaxpr.outvars))
        return next(types), tuple(equations), tuple(map(atom, jaxpr.outvars)), next(types)

    def inner(self, jaxpr: Any) -> tuple[Any, ...]:
        """The body of a jaxpr that is a parameter. Its constants become literals."""
        if id(jaxpr) not in self._inner:
            if self._depth >= limits.NESTING:
                raise UnsupportedError(f"a jaxpr that nests more than {limits.NESTING} deep.")
            constants = dict(zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True))
            self._depth += 1
            self._inner[id(jaxpr)] = jaxpr, self.body(jaxpr, jaxpr.invars, constants)
            self._depth -= 1
        return self._inner[id(jaxpr)][1]  # type: ignore[no-any-return]

    def _operation(self, equation: Any) -> tuple[str, dict[str, Any]]:
        name = equation.primitive.name
        given = equation.params
        if name in _CALLS:
            called = given["jaxpr"] if "jaxpr" in given else given["call_jaxpr"]
            return "jit", {"body": self.inner(called), "name": str(given.get("name", name))}
        if name in ("remat2", "checkpoint"):
            return "checkpoint", {"body": self.inner(given["jaxpr"])}
        if name == "scan":
            constants, carried = jax_internals.scan_layout(equation)
            options = {key: int(given[key]) for key in ("length", "reverse", "unroll")}
            layout = {"constants": constants, "carried": carried}
            return name, {"body": self.inner(given["jaxpr"]), **layout, **options}
        if name == "custom_jvp_call":
            return name, {"body": self.inner(given["call_jaxpr"]), "rules": self._jvps(equation)}
        if name == "custom_vjp_call":
            return name, {"body": self.inner(given["call_jaxpr"]), "rule": self._vjp(equation)}
        if name == "call_hi_primitive":  # a Python object with rules of its own, as `searchsorted`
            body = self.inner(jax_internals.expanded(equation))
            rules = self._jvps(equation)
            rule = None if rules or not _inexact(equation.invars) else self._vjp(equation)
            if rule:
                return "custom_vjp_call", {"body": body, "rule": rule}
            return "custom_jvp_call", {"body": body, "rules": rules}
        if name not in primitives.PLAIN or jax_internals.primitive(name) is not equation.primitive:
            kind = "a callback" if "callback" in name or "debug" in name else "not a listed one"
            raise UnsupportedError(f"a jaxpr with the primitive {name}, which is {kind}.")
        is_drawing = name in primitives.DRAWING
        context = (
            {primitives.CONTEXT: jax_internals.draws_partitionably(equation)} if is_drawing else {}
        )
        try:
            parameters = {key: values.record_parameter(v, self.inner) for key, v in given.items()}
            return name, parameters | context
        except UnsupportedError as error:
            if str(error).startswith("a jaxpr"):
                raise
            raise UnsupportedError(f"a jaxpr whose {name} has {error}.") from None

    def _jvps(self, equation: Any) -> tuple[Any, ...]:
        """Pairs of the operands that a rule varies, and that rule. Their tangents add up."""
        varied = _inexact(equation.invars)
        # A rule that is told of zeros may skip a term that would be 0 * inf.
        sees_zeros = equation.params.get("symbolic_zeros", True)
        is_separate = sees_zeros and len(varied) <= _MOST_SEPARATE_RULES
        groups = [(position,) for position in varied] if is_separate else [varied]
        rules = ((group, self._jvp(equation, group)) for group in groups if group)
        return tuple(pair for pair in rules if pair[1] is not None)

    def _jvp(self, equation: Any, varied: tuple[int, ...]) -> Any:
        def rule(operands: list[Any], tangents: list[Any]) -> Any:
            function = _of_varied(equation, operands, varied)
            outputs, changes = jax.jvp(function, [operands[i] for i in varied], tangents)
            return outputs, [changes[i] for i in _inexact(equation.outvars)]

        types = list(map(_type, equation.invars))
        return self._rule(rule, types, [types[i] for i in varied])

    def _vjp(self, equation: Any) -> Any:
        """The forward pass, and the pullback as a function of the operands."""
        varied = _inexact(equation.invars)
        inexact = _inexact(equation.outvars)

        def linearise(operands: list[Any]) -> Any:
            return jax.vjp(_of_varied(equation, operands, varied), *(operands[i] for i in varied))

        def backward(operands: list[Any], given: list[Any]) -> Any:
            outputs, pullback = linearise(operands)
            zeros = {i: np.zeros(np.shape(x), jax.dtypes.float0) for i, x in enumerate(outputs)}
            return pullback(list((zeros | dict(zip(inexact, given))).values()))

        types = list(map(_type, equation.invars))
        forward = self._rule(lambda operands: linearise(operands)[0], types)
        pullback = self._rule(backward, types, [_type(equation.outvars[i]) for i in inexact])
        return (forward, pullback) if forward and pullback else None

    def _rule(self, function: Callable[..., Any], *types: Any) -> Any:
        """The body of a derivative, or None if it cannot be kept. Using it will then raise."""
        if not self._orders:
            return None
        try:
            return _Recorder(self._orders - 1, self._depth).inner(jax.make_jaxpr(function)(*types))
        except Exception:  # the rule is the user's code, and may refuse to be differentiated
            return None


def _of_varied(equation: Any, operands: list[Any], varied: Sequence[int]) -> Callable[..., Any]:
    def function(*changed: Any) -> Any:
        by_position = dict(enumerate(operands)) | dict(zip(varied, changed))
        return jax_internals.evaluate_equation(equation, list(by_position.values()))

    return function


_type = jax_internals.type_of_atom


def _inexact(atoms: Sequence[Any]) -> tuple[int, ...]:
    return tuple(i for i, atom in enumerate(atoms) if is_inexact(_type(atom).dtype))
