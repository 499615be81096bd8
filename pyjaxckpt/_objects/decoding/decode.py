"""Part of a checkpoint's graph to live objects: audit, read, construct, in that order."""

from typing import Any

from ..._arrays.restore import Restorer
from ..._errors import MismatchError, UntrustedError
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Graph
from ..._runtime.display import bullets
from ..trust.policy import Policy
from .build import Builder, Plan
from .compare import Comparison, versions_then_and_now
from .edits import Renames
from .resolve import resolve


def decode(
    graph: Graph,
    libraries: dict[str, str],
    start: Any,
    prefix: str,
    policy: Policy,
    renames: Renames,
    restorer: Restorer,
) -> Any:
    plan = Plan(graph, start)
    try:
        resolved = resolve(plan.names, plan.sites, policy, renames, graph, plan.order)
    except UntrustedError as error:
        _check_codecs(plan, error, renames)
        raise
    comparison = Comparison(graph, resolved)
    graph = comparison.check(plan.order, start, prefix, libraries)
    wanted = sorted(plan.arrays)
    values = restorer.restore([restorer.target(index) for index in wanted])

    def explain(index: int) -> tuple[str, str]:
        visits = traversal.first_visits(graph, start, prefix)
        where = next((path for ref, path in visits if ref.node == index), prefix)
        return paths.shown(where), (
            f"{versions_then_and_now(libraries)}\nSupply it with"
            f" replace={{{where!r}: value}}, or take the rest with select= or load_arrays."
        )

    arrays = dict(zip(wanted, values))
    builder = Builder(
        graph, resolved, comparison.layouts, comparison.codes, arrays, policy.trusts_class
    )
    return builder.build(plan, explain)


def _check_codecs(plan: Plan, error: UntrustedError, renames: Renames) -> None:
    """A codec implies trust, so what such a class lacks is its codec."""
    used = (plan.graph.nodes[index] for index in plan.order)
    classes = {renames.apply(node.cls).name for node in used if isinstance(node, nodes.Custom)}
    if lacking := sorted(classes.intersection(error.names)):
        raise MismatchError(
            f"each of these classes was saved by a codec, and has none here:{bullets(lacking)}\n"
            "Call pyjaxckpt.register for it before loading."
        ) from None
