"""Compare the code of a template's classes and functions with the file's fingerprints."""

import types
from typing import Any

from ..._format import fingerprints
from ..._format.graph import nodes
from ..._io.document import Document
from ..code.own_code import is_own_function, module_of
from ..code.reach import NestedFunction
from ..decoding import code_changes
from ..decoding.plan import LoadOptions
from ..decoding.renames import Renames
from ..encoding.template import Template
from ..reflect import lookup
from ..reflect.nested_functions import qualname_of


def changes_of_code(document: Document, template: Template, options: LoadOptions) -> str:
    """The warning for those of the template's classes and functions that the file names too."""
    contents = document.contents
    if fingerprints.KEY not in contents.libraries:
        return ""
    renames = options.for_file(contents.libraries).renames
    classes = set(map(type, template.live.objects))
    named = _named(contents.names, [*classes, *template.named], renames)
    nested = _nested(document, template) if types.FunctionType in classes else []
    return code_changes.warning(contents, renames, named, nested, bool(document.graph.source))


def _named(names: list[str], used: list[Any], renames: Renames) -> dict[str, Any]:
    by_id = {id(value): value for value in used}
    # A template may be of a class that no name leads to, or whose name has gone to another.
    by_name = {lookup.plain_name(value): value for value in used if lookup.is_class(value)}
    found = {name: by_id.get(id(renames.find(name))) or by_name.get(name) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def _nested(document: Document, template: Template) -> list[NestedFunction]:
    functions = {f.__code__: f for f in template.live.objects if is_own_function(f)}
    stored = document.graph.nodes if functions else ()
    closures = {node.site: node for node in stored if type(node) is nodes.Closure}
    sites = {
        code: f"{module_of(f.__globals__)}:{qualname_of(code)}" for code, f in functions.items()
    }
    return [
        NestedFunction(closures[site], code, functions[code].__globals__)
        for code, site in sites.items()
        if site in closures
    ]
