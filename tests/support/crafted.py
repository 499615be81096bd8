"""Files that `save` would never write, and harmless modules that record what is done to them."""

import importlib
import io
import sys
import textwrap

import msgspec

from pyjaxckpt._format.graph import leaf_codecs, nodes
from pyjaxckpt._format.graph.nodes import Expression, Graph, Ref
from pyjaxckpt._format.graph.source import Source
from pyjaxckpt._format.manifest import Contents, Features
from pyjaxckpt._io import writer
from pyjaxckpt._storage.locate import locate

EVENTS = []
_PRELUDE = "from support.crafted import EVENTS\nEVENTS.append('import ' + __name__)\n"


def craft(root):
    """The bytes of a file. Nodes may stand directly where references to them belong."""
    found, numbers, names = [], {}, set()

    def place(value):
        if type(value) is Ref:
            names.add(value.name)
        if not isinstance(value, nodes.Node):
            return value
        if id(value) not in numbers:
            numbers[id(value)] = number = len(found)
            found.append(None)
            names.add(value.own_name)
            found[number] = value.refill([place(inner) for inner in value.values()])
        return Ref(node=numbers[id(value)])

    graph = Graph(place(root), found)
    manifest = writer.draft(Contents(names=sorted(names - {""})), [], graph)
    file = io.BytesIO()
    writer.write_file(locate(file), manifest, [], None)
    return file.getvalue()


def with_source(modules):
    """The bytes of a file that holds None and any source, whether or not that keeps the rules."""
    manifest = writer.draft(Contents(), [], Graph(None, ()))
    graph = msgspec.Raw(msgspec.json.encode(Graph(None, (), source=Source(modules))))
    manifest = msgspec.structs.replace(manifest, graph=graph, features=Features(graph=["source"]))
    file = io.BytesIO()
    writer.write_file(locate(file), manifest, [], None)
    return file.getvalue()


def name(text):
    return Ref(name=text)


def tuple_of(*items):
    return nodes.Tuple(list(items))


def instance(cls, /, **attributes):
    return nodes.Object(cls=cls, attributes=list(attributes.items()))


def codec(kind, *values):
    return nodes.Codec(kind, list(zip(leaf_codecs.FIELDS[kind], values, strict=True)))


def partial(function, *args, attributes=()):
    pairs = tuple_of(*(tuple_of(*pair) for pair in attributes))
    return codec("partial", function, tuple_of(*args), nodes.Dict([]), pairs)


def expression(body, **captures):
    """`lambda x: body`."""
    return nodes.Lambda([nodes.Parameter("x", "positional")], body, list(captures.items()))


def var(variable="x"):
    return Expression("var", name=variable)


def attr(subject, attribute):
    return Expression("attr", [subject], name=attribute)


def call(function, *args):
    return Expression("call", [function, *args])


class MarkedModules:
    """Writes modules, as the user's own or as an installed package's, and forgets them after."""

    def __init__(self, folder):
        self._own, self._installed = folder / "own", folder / "site-packages"
        self._packages = set()

    def __enter__(self):
        for folder in (self._own, self._installed):
            folder.mkdir()
            sys.path.insert(0, str(folder))
        EVENTS.clear()
        return self

    def __exit__(self, *error):
        for folder in (self._own, self._installed):
            sys.path.remove(str(folder))
        for module in list(sys.modules):
            if module.partition(".")[0] in self._packages:
                del sys.modules[module]

    def write(self, module, text="", *, installed=False):
        path = (self._installed if installed else self._own).joinpath(*module.split("."))
        path.mkdir(parents=True, exist_ok=True)
        (path / "__init__.py").write_text(_PRELUDE + textwrap.dedent(text))
        self._packages.add(module.partition(".")[0])
        importlib.invalidate_caches()

    def load(self, module, text=None, *, installed=False):
        """As if the program had imported it before the load."""
        if text is not None:
            self.write(module, text, installed=installed)
        loaded = importlib.import_module(module)
        EVENTS.clear()
        return loaded


MARKER = """
import dataclasses, typing

def mark(*args, **kwargs):
    EVENTS.append("call")
    return ()

def outer(held):
    def inner():
        EVENTS.append("call")
        return held
    return inner

class Plain:
    def __new__(cls, *args):
        EVENTS.append("new")
        return super().__new__(cls)
    def method(self):
        EVENTS.append("call")

class Generic(typing.Generic[typing.TypeVar("T")]):
    def method(self):
        EVENTS.append("call")

SINGLETON = Plain()
"""
