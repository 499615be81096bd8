"""Say which of a file's names `load` will ask about, without importing any of them.

For the standard library and the known libraries, the lists have the answer. For any other package
it depends on code that is not in the file, and on whether that code is the program's own.
"""

import sys
from typing import Literal, TypeAlias

from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Ref
from ..libraries import STANDARD_NAMES, library_of, takes_names
from . import admitted

Verdict: TypeAlias = Literal["trust", "import", "place", "codec", "default"]

ADVICE: dict[Verdict, str] = {
    "trust": "need trust=",
    "import": "may load without trust= once imported, if they hold data or only compute",
    "place": "need trust= in some places, as inside a stored function",
    "codec": "need a codec from pyjaxckpt.register",
    "default": "are trusted by default",
}


def judge(graph: Graph) -> dict[str, Verdict]:
    """A verdict for each name in the graph, in the order of the names."""
    values = [graph.root, *(value for node in graph.nodes for value in node.values())]
    names = {value.name for value in values if type(value) is Ref}
    names.update(node.own_name for node in graph.nodes)
    with_codecs = {node.cls for node in graph.nodes if isinstance(node, nodes.Custom)}
    return {n: "codec" if n in with_codecs else _verdict(n) for n in sorted(names - {""})}


def _verdict(name: str) -> Verdict:
    module = name.partition(":")[0]
    if name in STANDARD_NAMES:
        return "default"
    if library_of(module):
        verdict: Verdict = admitted.recorded().get(name, "trust")
        return "place" if verdict != "trust" and takes_names(name) else verdict
    is_standard = module.partition(".")[0] in sys.stdlib_module_names - {"__main__"}
    return "trust" if is_standard else "import"
