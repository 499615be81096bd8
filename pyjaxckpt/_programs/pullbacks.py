"""The gradient of a program, as one function of the cotangents of all its outputs.

JAX leaves out the derivative of an output that a loss does not use. A stored gradient is given
zeros for that output instead, and zero times an infinite slope is NaN. So where a value that comes
only from such zeros meets the others, its NaNs are made zero. No other result is changed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from .._arrays.dtype_kinds import is_inexact
from .._objects.kinds.codecs.traced.jax_internals import (
    evaluate_equation,
    scan_layout,
    type_of_atom,
)
from .jax_internals import jaxprs_in

_CALLS = ("checkpoint", "closed_call", "core_call", "jit", "pjit", "remat2")


def pullback_of(
    call: Callable[..., list[Any]], types: Sequence[jax.ShapeDtypeStruct]
) -> tuple[Callable[..., Any], list[jax.ShapeDtypeStruct]]:
    """From the data and the cotangents of the inexact outputs, those of the inexact data."""
    count = len(types)
    varied = [position for position, data in enumerate(types) if is_inexact(data.dtype)]

    def pullback(*values: Any) -> list[Any]:
        def of_varied(*changed: Any) -> list[Any]:
            by_position = dict(enumerate(values[:count])) | dict(zip(varied, changed))
            return _inexact_among(call(*by_position.values()))

        return list(jax.vjp(of_varied, *(values[i] for i in varied))[1](list(values[count:])))

    def guarded(*values: Any) -> list[Any]:
        cotangents = values[count:]
        guard = _Guard(jnp.stack([jnp.all(cotangent == 0) for cotangent in cotangents]))
        inputs = [_Value(value, frozenset()) for value in values[:count]]
        inputs += [_Value(value, frozenset([i])) for i, value in enumerate(cotangents)]
        return list(map(guard.cleaned, guard.evaluate(jax.make_jaxpr(pullback)(*values), inputs)))

    outputs = _inexact_among(jax.eval_shape(call, *types))
    cotangent_types = [jax.ShapeDtypeStruct(output.shape, output.dtype) for output in outputs]
    return guarded if len(outputs) > 1 else pullback, [*types, *cotangent_types]


def _inexact_among(arrays: Sequence[Any]) -> list[Any]:
    return [array for array in arrays if is_inexact(array.dtype)]


class _Value(NamedTuple):
    array: Any
    sources: frozenset[int]  # the outputs from whose cotangents it is computed


def _tagged(arrays: Sequence[Any], sources: Sequence[frozenset[int]]) -> list[_Value]:
    return list(map(_Value, arrays, sources))


class _Guard:
    def __init__(self, is_unused: jax.Array) -> None:
        self._is_unused = is_unused  # for each output

    def cleaned(self, value: _Value) -> Any:
        if not value.sources or not is_inexact(jax.typeof(value.array).dtype):
            return value.array
        is_unused = jnp.all(self._is_unused[jnp.array(sorted(value.sources))])
        return jnp.where(is_unused & jnp.isnan(value.array), 0, value.array)

    def _joining(self, values: Sequence[_Value], sources: Sequence[frozenset[int]]) -> list[Any]:
        """The arrays, each ready to be taken for a value with at least its own sources."""
        pairs = zip(values, sources)
        return [v.array if v.sources == wider else self.cleaned(v) for v, wider in pairs]

    def evaluate(self, jaxpr: Any, inputs: Sequence[_Value]) -> list[_Value]:
        constants = [_Value(value, frozenset()) for value in getattr(jaxpr, "consts", ())]
        inner = getattr(jaxpr, "jaxpr", jaxpr)
        known = dict(zip([*inner.constvars, *inner.invars], [*constants, *inputs]))

        def read(atom: Any) -> _Value:
            return _Value(atom.val, frozenset()) if isinstance(atom, Literal) else known[atom]

        for equation in inner.eqns:
            known.update(
                zip(equation.outvars, self._apply(equation, [*map(read, equation.invars)]))
            )
        return list(map(read, inner.outvars))

    def _apply(self, equation: Any, operands: list[_Value]) -> list[_Value]:
        distinct = {operand.sources for operand in operands} - {frozenset()}
        name = equation.primitive.name
        if len(distinct) > 1 and name in (*_CALLS, "cond", "scan"):
            bodies = jaxprs_in(equation)
            if name == "cond":
                return self._cond(bodies, operands)
            is_call = name in _CALLS
            return self.evaluate(bodies[0], operands) if is_call else self._scan(equation, operands)
        sources = frozenset().union(*distinct)
        results = evaluate_equation(equation, self._joining(operands, [sources] * len(operands)))
        return [_Value(result, sources) for result in results]

    def _sources_after(self, body: Any, sources: Sequence[frozenset[int]]) -> list[frozenset[int]]:
        found: list[frozenset[int]] = []

        def trace(*arrays: Any) -> None:
            found.extend(value.sources for value in self.evaluate(body, _tagged(arrays, sources)))

        jax.eval_shape(trace, *map(type_of_atom, getattr(body, "jaxpr", body).invars))
        return found

    def _cond(self, branches: list[Any], operands: list[_Value]) -> list[_Value]:
        index, *given = operands
        each = (self._sources_after(branch, [v.sources for v in given]) for branch in branches)
        sources = [frozenset().union(*column) for column in zip(*each)]
        functions = [lambda b=b: self._joining(self.evaluate(b, given), sources) for b in branches]
        return _tagged(jax.lax.switch(index.array, functions), sources)

    def _scan(self, equation: Any, operands: list[_Value]) -> list[_Value]:
        (body,) = jaxprs_in(equation)
        fixed, carried = scan_layout(equation)
        carry = slice(fixed, fixed + carried)
        before = [operand.sources for operand in operands]
        while True:  # until the carried values have every source that can reach them
            after = self._sources_after(body, before)
            widened = [old | new for old, new in zip(before[carry], after)]
            if widened == before[carry]:
                break
            before[carry] = widened

        def step(state: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            changing = _tagged([*state, *slices], before[fixed:])
            results = self.evaluate(body, [*operands[:fixed], *changing])
            return self._joining(results, widened), [value.array for value in results[carried:]]

        start = self._joining(operands[carry], widened)
        stacked = [operand.array for operand in operands[carry.stop :]]
        options = equation.params
        last, results = jax.lax.scan(step, start, stacked, options["length"], options["reverse"])
        return _tagged([*last, *results], [*widened, *after[carried:]])
