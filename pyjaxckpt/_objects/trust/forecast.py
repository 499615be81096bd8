"""Say which of a file's names `load` will ask about, without importing any of them.

The policy judges objects, so for the known libraries this reads its recorded answers. For any
other package, the shape of a node shows whether its class is one that the policy can admit.
"""

from typing import Literal, TypeAlias

from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Ref
from ..libraries import STANDARD_NAMES, library_of
from . import admitted

Verdict: TypeAlias = Literal["trust", "import", "codec", "default"]

ADVICE: dict[Verdict, str] = {
    "trust": "need trust=",
    # Whether a dataclass is a pytree node, or is the program's own, shows only once it is imported.
    "import": "may load without trust= once imported (plain dataclasses only if they are your own)",
    "codec": "need a codec from pyjaxckpt.register",
    "default": "are trusted by default",
}


def judge(graph: Graph) -> dict[str, Verdict]:
    """A verdict for each name in the graph, in the order of the names."""
    instances = [node for node in graph.nodes if node.own_name and not node.names_a_site]
    verdicts = {node.own_name: _of_class(node) for node in instances}
    values = [graph.root, *(value for node in graph.nodes for value in node.values())]
    names = {value.name for value in values if type(value) is Ref}
    names.update(node.own_name for node in graph.nodes)
    others = {name: _of_value(name, verdicts) for name in names - {"", *verdicts}}
    return dict(sorted((verdicts | others).items()))


def _recorded(name: str) -> Verdict | None:
    """Return the policy's answer for a standard or known library's name, or None for others."""
    if name in STANDARD_NAMES:
        return "default"
    if library_of(name.partition(":")[0]) is None:
        return None
    return admitted.recorded().get(name, "trust")


def _of_class(node: nodes.Node) -> Verdict:
    if isinstance(node, nodes.Custom):
        return "codec"
    is_plain_class = (
        isinstance(node, nodes.Object) and not node.fields and type(node.children) is not list
    )
    return _recorded(node.own_name) or ("trust" if is_plain_class else "import")


def _of_value(name: str, classes: dict[str, Verdict]) -> Verdict:
    module, _, qualname = name.partition(":")
    owner, dot, _ = qualname.partition(".")
    is_in_data_class = dot and classes.get(f"{module}:{owner}") == "import"
    return _recorded(name) or ("import" if is_in_data_class else "trust")
