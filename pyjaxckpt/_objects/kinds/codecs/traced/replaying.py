"""SPEC.md, "Jaxprs": a stored body, traced into a jaxpr. JAX checks each equation as it goes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ....._format import limits
from ....._weights.lazy_array import LazyArray
from ....leaf_codec import expect
from ...budget import Budget
from . import derivatives, jax_internals, primitives, values

_MOST_UNSTACKED = 1 << 12
# About what JAX spends on an equation, and on each of its operands, results and parameters.
_EQUATION_BYTES = 2048
_VALUE_BYTES = 128
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_CONSTANTS = (jax.Array, np.ndarray, np.generic, int, float, complex)


def replay(body: Any, constants: int, consts: Any, budget: Budget) -> Any:
    """A jaxpr whose first inputs are constants, and which is closed over `consts` if given."""
    _check_is_plain(body, budget)
    traced = _Replayer(budget).open(body)
    if not 0 <= constants <= len(traced.invars):
        raise ValueError("it has more constants than inputs")
    jaxpr = jax_internals.with_constant_inputs(traced, constants)
    if consts is None:
        return jaxpr
    types = map(values.type_of, body[0][:constants])
    return ClosedJaxpr(jaxpr, [_constant(*pair) for pair in zip(consts, types, strict=True)])


def _check_is_plain(body: Any, budget: Budget) -> None:
    """Merely to compare, test or unpack any other object may call a function that it holds."""
    pending = [expect(body, tuple)]
    seen = set()
    for items in pending:
        budget.credit(items)
        budget.spend(len(items) * _VALUE_BYTES)
        for item in items:
            if type(item) is bytes:
                budget.credit(item)
            if type(expect(item, tuple, *_ATOMS)) is tuple and id(item) not in seen:
                seen.add(id(item))
                pending.append(item)


def _constant(value: Any, wanted: jax.ShapeDtypeStruct) -> Any:
    # By its class alone, since asking an object for its shape may call a function that it holds.
    if not issubclass(type(value), _CONSTANTS):
        return expect(value, np.ndarray, jax.ShapeDtypeStruct, LazyArray)
    value = values.as_traced(value, wanted.dtype)
    if np.shape(value) != wanted.shape:
        raise ValueError("a constant has the wrong shape")
    return value


class _Replayer:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._literals: dict[int, Any] = {}  # by the id of each stored one
        self._jitted: dict[tuple[int, str], Any] = {}  # so that JAX traces a shared body once
        self._closed: dict[int, Any] = {}  # by the id of a body, so that a shared one is made once
        self._depth = 0

    def closed(self, body: Any) -> Any:
        if id(body) not in self._closed:
            self._depth += 1
            if self._depth > limits.NESTING + 1:
                raise ValueError(f"it nests more than {limits.NESTING} deep")
            inputs, equations, outputs, results = (expect(p, tuple) for p in expect(body, tuple))
            run = functools.partial(self._run, equations, outputs)
            closed = jax.make_jaxpr(lambda *operands: run(operands))(*map(values.type_of, inputs))
            _check_types(closed.in_avals, inputs)
            _check_types(closed.out_avals, results)
            self._closed[id(body)] = closed
            self._depth -= 1
        return self._closed[id(body)]

    def open(self, body: Any) -> Any:
        """A jaxpr with no constants. Any that tracing made are left inside a call."""
        closed = self.closed(body)
        if closed.consts:
            closed = jax.make_jaxpr(jax.jit(self._function(body)))(*closed.in_avals)
        if closed.consts:
            raise ValueError("it has constants of its own")
        return closed.jaxpr

    def _function(self, body: Any) -> Callable[..., list[Any]]:
        closed = self.closed(body)
        evaluate = jaxpr_as_fun(closed)
        sizes = (len(one.invars) + len(one.outvars) for one in closed.eqns)
        cost = sum(_EQUATION_BYTES + size * _VALUE_BYTES for size in sizes)

        def function(*operands: Any) -> list[Any]:
            if self._depth:  # and not later, when a loaded derivative is traced
                self._budget.spend(cost)
            return evaluate(*operands)  # type: ignore[no-any-return]

        return function

    def _literal(self, stored: Any) -> Any:
        if id(stored) not in self._literals:
            self._budget.spend(len(expect(expect(stored, tuple)[-1], bytes)))
            self._literals[id(stored)] = values.literal_of(stored)
        return self._literals[id(stored)]

    def _run(self, equations: Any, outputs: Any, inputs: Sequence[Any]) -> list[Any]:
        variables = list(inputs)

        def read(atom: Any) -> Any:
            if type(atom) is not int:
                return self._literal(atom)
            if not 0 <= atom < len(variables):
                raise ValueError("it uses a variable that is not defined")
            return variables[atom]

        self._budget.spend(len(equations) * _EQUATION_BYTES)
        for equation in equations:
            name, operands, pairs, count = expect(equation, tuple)
            used = len(expect(operands, tuple)) + len(expect(pairs, tuple))
            self._budget.spend((used + abs(expect(count, int))) * _VALUE_BYTES)
            stored = {expect(key, str): value for key, value in expect(pairs, tuple)}
            operands = list(map(read, expect(operands, tuple)))
            # Its number of results is an extent, which costs a file nothing.
            if name == "unstack" and np.shape(operands[0])[stored["axis"]] > _MOST_UNSTACKED:
                raise ValueError(f"it unstacks more than {_MOST_UNSTACKED:,} arrays")
            results = self._apply(expect(name, str), operands, stored)
            if len(results) != expect(count, int):
                raise ValueError(f"its {name} has {len(results)} results here")
            variables += results
        return list(map(read, outputs))

    def _apply(self, name: str, operands: list[Any], stored: dict[str, Any]) -> Sequence[Any]:
        if name in primitives.PLAIN:
            primitive = jax_internals.primitive(name)
            if primitive is None:
                raise ValueError(f"there is no primitive {name} here")
            given = {key: self._parameter(v) for key, v in stored.items()}
            is_partitionable = given.pop(primitives.CONTEXT, jax.threefry_partitionable.value)
            with jax.threefry_partitionable(expect(is_partitionable, bool)):
                results = _bind(primitive, operands, given)
            return results if primitive.multiple_results else [results]
        if name not in ("jit", "checkpoint", "scan", "custom_jvp_call", "custom_vjp_call"):
            raise ValueError(f"{name[:60]!r} is not a listed primitive")
        if name == "scan":
            return _scan(self._function(stored["body"]), operands, stored)
        self.closed(stored["body"])
        _check_types(list(map(jax.typeof, operands)), stored["body"][0])
        if name == "jit":
            return self._jit(stored["body"], expect(stored["name"], str))(*operands)  # type: ignore[no-any-return]
        function = self._function(stored["body"])
        if name == "checkpoint":
            return jax.checkpoint(function)(*operands)  # type: ignore[attr-defined, no-any-return]
        if name == "custom_jvp_call":
            rules = [(varied, self._function(b)) for varied, b in expect(stored["rules"], tuple)]
            return derivatives.with_jvps(function, rules)(*operands)  # type: ignore[no-any-return]
        rule = stored["rule"] and [self._function(body) for body in expect(stored["rule"], tuple)]
        return derivatives.with_vjp(function, rule)(*operands)  # type: ignore[no-any-return]

    def _jit(self, body: Any, name: str) -> Any:
        if (id(body), name) not in self._jitted:
            function = self._function(body)
            function.__name__ = name
            self._jitted[id(body), name] = jax.jit(function)
        return self._jitted[id(body), name]

    def _parameter(self, stored: Any) -> Any:
        pending = [stored]
        for value in pending:
            if type(value) is tuple and value[:1] != ("jaxpr",):
                self._budget.spend(len(value) * _VALUE_BYTES)
                pending += value
        return values.parameter_of(stored, self._inner_jaxpr)

    def _inner_jaxpr(self, body: Any, is_closed: bool) -> Any:
        return self.closed(body) if is_closed else self.open(body)


def _bind(primitive: Any, operands: list[Any], parameters: dict[str, Any]) -> Any:
    """Only the error says which parameters a primitive has gained since the jaxpr was saved."""
    try:
        return primitive.bind(*operands, **parameters)
    except TypeError as error:
        later = primitives.LATER_PARAMETERS.items()
        lacking = {k: v for k, v in later if k not in parameters and repr(k) in str(error)}
        if not lacking:
            raise
    return _bind(primitive, operands, parameters | lacking)


def _scan(function: Any, operands: list[Any], stored: dict[str, Any]) -> list[Any]:
    names = ("constants", "carried", "length", "reverse", "unroll")
    fixed, carried, length, reverse, unroll = (expect(stored[name], int) for name in names)

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        results = function(*operands[:fixed], *carry, *slices)
        return results[:carried], results[carried:]

    start = operands[fixed : fixed + carried]
    stacked = operands[fixed + carried :]
    carry, results = jax.lax.scan(step, start, stacked, length, bool(reverse), unroll or True)
    return [*carry, *results]


def _check_types(found: Sequence[Any], stored: Any) -> None:
    for abstract, wanted in zip(found, map(values.type_of, stored), strict=True):
        if (abstract.shape, abstract.dtype) != (wanted.shape, wanted.dtype):
            advice = " Turn on jax_enable_x64." * (str(wanted.dtype)[-2:] in ("64", "28"))
            then = f"{wanted.dtype}{list(wanted.shape)}"
            raise ValueError(f"a value that was {then} is {abstract.str_short()} here.{advice}")
