"""Which of a file's names `load` will ask about, judged by spelling, since nothing is imported."""

from typing import Literal

from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Ref
from ..libraries import STANDARD_NAMES, Library, library_of
from ..reflect.lookup import is_within

Verdict = Literal["trust", "import", "codec", "default"]

ADVICE: dict[Verdict, str] = {
    "trust": "need trust=",
    "import": "load once the program has imported them, and otherwise need trust=",
    "codec": "need a codec from pyjaxckpt.register",
    "default": "are trusted by default",
}


def judge(graph: Graph) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    instances = [node for node in graph.nodes if isinstance(node, nodes.Instance | nodes.Pytree)]
    for node in instances:
        verdicts[node.cls] = _of_class(node)
    sites = {node.site for node in graph.nodes if isinstance(node, nodes.Closure)}
    values = [graph.root, *(value for node in graph.nodes for value in node.values())]
    for name in sites | {value.name for value in values if type(value) is Ref and value.name}:
        if name not in verdicts:
            verdicts[name] = _of_value(name, name in sites, verdicts)
    return dict(sorted(verdicts.items()))


def _of_class(node: nodes.Instance | nodes.Pytree) -> Verdict:
    if isinstance(node, nodes.Custom):
        return "codec"
    library = library_of(module := node.cls.partition(":")[0])
    if node.cls in STANDARD_NAMES or (library and _lists_class(library, module, node.cls)):
        return "default"
    is_plain = (
        isinstance(node, nodes.Object) and not node.fields and type(node.children) is not list
    )
    return "trust" if is_plain else "import"


def _of_value(name: str, is_site: bool, classes: dict[str, Verdict]) -> Verdict:
    module, _, qualname = name.partition(":")
    if name in STANDARD_NAMES:
        return "default"
    if (library := library_of(module)) is None:
        owner = classes.get(f"{module}:{qualname.partition('.')[0]}")
        return "import" if owner == "import" and "." in qualname else "trust"
    is_harmless = any(is_within(module, prefix) for prefix in library.functions)
    if name in library.listed or (is_harmless and (is_site or "." not in qualname)):
        return "default"
    if is_site or "." in qualname or qualname in library.refused:
        return "trust"
    if module in ("numpy", "ml_dtypes"):
        return "default" if library.admits(_numpy_member(module, qualname)) else "trust"
    if module in library.exports:
        return "default"
    is_class = qualname.lstrip("_")[:1].isupper()
    return "default" if is_class and _lists_class(library, module, name) else "trust"


def _lists_class(library: Library, module: str, name: str) -> bool:
    is_under = any(is_within(module, prefix) for prefix in library.classes)
    is_public = bool(library.classes) and module in library.public
    return is_under or is_public or name in library.listed


def _numpy_member(module: str, name: str) -> object:
    """NumPy's ufuncs and scalar types are not listed, so look at the real ones."""
    import ml_dtypes
    import numpy

    return vars(numpy if module == "numpy" else ml_dtypes).get(name)
