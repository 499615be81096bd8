"""A program's result as a stored tree around its outputs, and back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._format import ages
from .._format.graph import nodes, traversal
from .._objects.decoding.plan import LoadOptions, plan_load
from .._objects.decoding.renames import Renames
from .._objects.encoding.encode import encode
from .._objects.kinds import upgrades
from .._objects.trust.policy import Policy


def split_result(result: Any) -> tuple[nodes.Result, dict[str, Any]]:
    """The tree of a traced result, and its arrays by path."""
    traced: dict[int, Any] = {}

    def placeholder_for(leaf: Any) -> Any:
        if not isinstance(leaf, (jax.Array, np.ndarray, np.generic)):
            return leaf
        placeholder = _placeholder()
        traced[id(placeholder)] = leaf
        return placeholder

    encoded = encode(jax.tree.map(placeholder_for, result))
    graph = encoded.graph
    headers = encoded.table.records()[0]
    outputs = {}
    for index, path in sorted(traversal.array_paths(graph, graph.root).items()):
        stored = encoded.table.values[index]
        if headers[index].prng:
            stored = jax.random.wrap_key_data(stored, impl=headers[index].prng)
        outputs[path] = traced.get(id(stored), stored)  # static data may hold arrays too
    return nodes.Result(graph.root, graph.nodes, encoded.names), outputs


def _placeholder() -> np.ndarray:
    return np.zeros((), np.int32)


class Assembler(NamedTuple):
    assemble: Callable[[Sequence[Any]], Any]
    is_all_arrays: bool  # so that `jax.jit` can return the result, which is the quickest way
    ages: str | None = None  # of the result's classes, as the program's file gave them


def result_assembler(
    program: nodes.Program, policy: Policy, libraries: dict[str, str]
) -> Assembler:
    """A function from the outputs to the result, with a stand-in for each class that is lacking."""
    options = LoadOptions(policy, Renames(None), stand_ins=True)
    libraries = ages.for_result(libraries, program.name)
    plan = plan_load(program.result_graph, program.result.root, options, libraries, "result")

    def build(outputs: Sequence[Any]) -> Any:
        advice = f"It is in the result of the program '{program.name}'."
        return plan.build(dict(enumerate(outputs)), lambda _: advice)

    # An upgrade computes with the outputs, so it must run at each call.
    is_upgraded = upgrades.nodes_to_upgrade(plan.graph)
    assembler = Assembler(build, False) if is_upgraded else _quickest(build, len(program.outputs))
    return assembler._replace(ages=libraries.get(ages.KEY))


def _quickest(build: Callable[[Sequence[Any]], Any], count: int) -> Assembler:
    placeholders = [_placeholder() for _ in range(count)]
    numbers = {id(placeholder): index for index, placeholder in enumerate(placeholders)}
    example = build(placeholders)
    treedef: Any
    try:
        leaves, treedef = jax.tree.flatten(example)
    except Exception:  # as for a cycle, or keys that cannot be sorted, which building does not mind
        return Assembler(build, False)
    sources = [numbers.get(id(leaf)) for leaf in leaves]
    if len(set(sources) - {None}) < len(placeholders):
        return Assembler(build, False)

    def unflatten(outputs: Sequence[Any]) -> Any:
        """Put the outputs into the result's tree, which is many times quicker than building."""
        pairs = zip(leaves, sources)
        return treedef.unflatten([leaf if at is None else outputs[at] for leaf, at in pairs])

    return Assembler(unflatten, None not in sources)
