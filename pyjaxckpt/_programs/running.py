"""`Program`: a stored function with its weights, ready to call."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from .._errors import MismatchError
from .._format.graph import nodes, paths, traversal
from .._format.graph.slots import Slot, signature_text
from . import arguments
from .checks import Checks
from .jax_internals import as_weak
from .results import Assembler


class Origin(NamedTuple):
    """The file that a program was loaded from."""

    tree: traversal.Index
    libraries: Mapping[str, str]


class Program:
    """A function that `load_program` read from a file. It needs none of the model's source.

    Call it with the arguments that followed the tree when it was saved. It works under `jax.jit`
    and `jax.vmap`, and under `jax.grad` if it was saved with `gradient=True`.

    Attributes:
        weights: The arrays that it uses, by their tree paths.
        name: Its name in the file.
        platforms: The platforms that it was exported for.
        has_gradient: Whether `jax.grad` works on it.

    Examples:
        >>> import jax.numpy as jnp, pyjaxckpt as ckpt
        >>> scale = ckpt.program(lambda tree, x: tree["w"] * x, 1.0)
        >>> ckpt.save("scale.jaxckpt", {"w": jnp.array(2.0)}, programs={"scale": scale})
        >>> loaded = ckpt.load_program("scale.jaxckpt")
        >>> float(loaded(4.0))
        8.0
    """

    def __init__(
        self,
        record: nodes.Program,
        slots: Sequence[Slot],
        weights: dict[str, jax.Array],
        call: Callable[..., list[Any]],
        assembler: Assembler,
        checks: Checks | None,
        origin: Origin,
    ) -> None:
        self.weights = weights
        self.name = record.name
        self.platforms = tuple(record.platforms)
        self.has_gradient = bool(record.gradient)
        self._record = record
        self._slots = slots
        self._checks = checks
        self._origin = origin
        self._on_named = functools.partial(_run_named, record, slots, call)
        # The checks run while JAX traces, so a call with familiar types pays nothing for them.
        self._result_ages = assembler.ages
        self._compiled = _compiled(
            functools.partial(_run, record, self._on_named), assembler, checks
        )
        if any(not slot.shape for slot in record.inputs):
            self._compiled = functools.partial(_with_fitted_numbers, record, self._compiled)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:  # as in `apply`, since one more Python call would show on a small model
            return self._compiled(self.weights, *args, **kwargs)
        except TypeError:
            return self.apply(self.weights, *args, **kwargs)

    def apply(self, weights: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run the program with other weights.

        Args:
            weights: A dictionary with the same keys, shapes and dtypes as `self.weights`.
            *args: The program's arguments.
            **kwargs: Those of its arguments that you give by name.

        Returns:
            What the saved function returned, with a `StandIn` for any class that is lacking.

        Raises:
            MismatchError: It names each weight or argument whose shape or dtype is wrong.

        Examples:
            >>> import jax.numpy as jnp, pyjaxckpt as ckpt
            >>> scale = ckpt.program(lambda tree, x: tree["w"] * x, 1.0)
            >>> ckpt.save("scale.jaxckpt", {"w": jnp.array(2.0)}, programs={"scale": scale})
            >>> float(ckpt.load_program("scale.jaxckpt").apply({"w": jnp.array(3.0)}, 4.0))
            12.0
        """
        try:
            return self._compiled(weights, *args, **kwargs)
        except TypeError:  # `jit` met a value that is not an array, and the checks can name it
            _run(self._record, self._on_named, weights, *args, **kwargs)
            raise

    def __repr__(self) -> str:
        record = self._record
        signature = signature_text(record.inputs, record.outputs)
        return f"<Program {self.name}{signature} for {', '.join(self.platforms)}>"


def record_and_slots(program: Program) -> tuple[nodes.Program, Sequence[Slot]]:
    """A program's record, and the types of its weights."""
    return program._record, program._slots


def origin_of(program: Program) -> Origin:
    return program._origin


def run_on_arrays(program: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs by name to outputs by name, with keys as their integers."""
    outputs = jax.jit(program._on_named)(program.weights, dict(inputs))
    if program._checks:
        program._checks(outputs.pop())
    names = (slot.name for slot in program._record.outputs)
    return dict(zip(names, map(arguments.as_data, outputs)))


def _compiled(
    run: Callable[..., list[Any]], assembler: Assembler, checks: Checks | None
) -> Callable[..., Any]:
    is_jitted_whole = assembler.is_all_arrays and not checks
    inner = run if is_jitted_whole else jax.jit(run)

    def program(*args: Any, **kwargs: Any) -> Any:
        outputs = inner(*args, **kwargs)
        if checks:
            checks(outputs.pop())
        return assembler.assemble(outputs)

    return jax.jit(program) if is_jitted_whole else program


def _with_fitted_numbers(
    record: nodes.Program, call: Callable[..., Any], weights: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Check Python's numbers while they are still known, since `jit` would wrap them round."""
    if not any(map(arguments.is_number, jax.tree.leaves((args, kwargs)))):
        return call(weights, *args, **kwargs)
    fit = functools.partial(arguments.with_fitted_numbers, record.name, record.inputs)
    fitted = [*map(fit, record.parameters, args), *args[len(record.parameters) :]]
    return call(weights, *fitted, **{name: fit(name, value) for name, value in kwargs.items()})


def _run(
    record: nodes.Program,
    on_named: Callable[..., list[Any]],
    weights: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> list[Any]:
    given = dict(zip(record.parameters, args))
    if len(args) > len(given) or sorted([*given, *kwargs]) != sorted(record.parameters):
        raise MismatchError(
            f"the program '{record.name}' takes the arguments ({', '.join(record.parameters)}), and"
            f" was given {len(args)} by position and {sorted(kwargs) or 'none'} by name.",
            "argument",
        )
    leaves = (
        leaf
        for name, value in {**given, **kwargs}.items()
        for leaf in arguments.named_leaves(value, paths.name_step(name))
    )
    return on_named(weights, dict(leaves))


def _run_named(
    record: nodes.Program,
    slots: Sequence[Slot],
    call: Callable[..., list[Any]],
    weights: Any,
    inputs: Mapping[str, Any],
) -> list[Any]:
    if not isinstance(weights, Mapping):
        raise MismatchError(
            f"apply takes a dictionary like `weights` first, not a {type(weights).__name__}.",
            "argument",
        )
    data = arguments.checked_data(record.name, "weights", slots, weights)
    data += arguments.checked_data(record.name, "arguments", record.inputs, inputs)
    try:
        outputs = call(*data)
    except ValueError as error:  # a constraint between symbolic extents, such as `2*n`
        problem = f"the program '{record.name}' cannot take these arguments: {error}"
        raise MismatchError(problem, "argument") from error
    typed = (arguments.from_data(x, slot.prng) for x, slot in zip(outputs, record.outputs))
    results = [as_weak(x) if slot.weak else x for x, slot in zip(typed, record.outputs)]
    return [*results, *outputs[len(results) :]]
