"""docs/security.md: nothing untrusted is imported, called, or put inside what a load returns."""

import sys
import types

import numpy as np
import pytest
from support.crafted import (
    EVENTS,
    MARKER,
    MarkedModules,
    call,
    codec,
    craft,
    expression,
    instance,
    name,
    partial,
    tuple_of,
    var,
)

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes

pytestmark = pytest.mark.core

MODELS = """
import dataclasses, enum, functools, typing
import jax

@dataclasses.dataclass
class Config:
    size: object = 1
    def __post_init__(self):
        EVENTS.append("constructor")
    def method(self):
        def nested():
            return self
        return nested
    @property
    def area(self):
        return 2
    @functools.cached_property
    def cached(self):
        return 3

class Pair(typing.NamedTuple):
    first: object

class Colour(enum.Enum):
    RED = 1

@jax.tree_util.register_pytree_node_class
class Node:
    def tree_flatten(self):
        return (), None
    @classmethod
    def tree_unflatten(cls, aux, children):
        return cls()
    def __call__(self):
        pass
    def method(self):
        def nested():
            pass

@dataclasses.dataclass
class Finalised:
    def __del__(self):
        EVENTS.append("del")

class Plain:
    pass

def free():
    pass
"""


@pytest.fixture
def modules(tmp_path):
    with MarkedModules(tmp_path) as made:
        made.write("marker", MARKER)
        yield made


def refused(root, **options):
    """The names that the load asks for, having done nothing on the way."""
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(craft(root), **options)
    assert EVENTS == []
    return set(caught.value.names)


def closure(site, **cells):
    return nodes.Closure(site, alone=True, cells=list(cells.items()))


MARK, PLAIN = "marker:mark", "marker:Plain"
ROUTES = {
    "name": (name(MARK), MARK),
    "singleton": (name("marker:SINGLETON"), "marker:SINGLETON"),
    "instance": (instance(PLAIN), PLAIN),
    "method by name": (name(f"{PLAIN}.method"), f"{PLAIN}.method"),
    "key": (nodes.Dict([(name(MARK), 1)]), MARK),
    "set member": (nodes.Set([name(MARK)]), MARK),
    "attribute": (instance("types:SimpleNamespace", f=name(MARK)), MARK),
    "partial": (partial(name(MARK)), MARK),
    "partial's argument": (partial(name("builtins:map"), name(MARK)), MARK),
    "partial's attribute": (partial(name("builtins:len"), attributes=[("f", name(MARK))]), MARK),
    "bound function": (codec("method", name(MARK), 1), MARK),
    "bound self": (codec("method", name("builtins:len"), instance(PLAIN)), PLAIN),
    "jit": (codec("jit", name(MARK), tuple_of()), MARK),
    "factory": (nodes.DefaultDict([], name(MARK)), MARK),
    "alias": (codec("generic_alias", name("marker:Generic"), tuple_of(1), False), "marker:Generic"),
    "closure": (closure("marker:outer.<locals>.inner", held=1), "marker:outer.<locals>.inner"),
    "cell": (
        closure("jax._src.nn.initializers:constant.<locals>.init", value=name(MARK)),
        MARK,
    ),
    "expression": (expression(call(var("f")), f=name(MARK)), MARK),
}


@pytest.mark.parametrize("imported", [False, True], ids=["on the path", "imported"])
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_needs_trust(modules, route, imported):
    root, needed = ROUTES[route]
    if imported:
        modules.load("marker")
    assert refused(nodes.List([root])) == {needed}
    assert ("marker" in sys.modules) == imported


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "cell"])
def test_a_trusted_route_loads_and_is_not_called(modules, route):
    root, needed = ROUTES[route]
    modules.load("marker")
    assert len(ckpt.loads(craft(nodes.List([root])), trust=[needed])) == 1
    assert EVENTS == []


@pytest.mark.parametrize(
    "root",
    [
        nodes.NamedTuple(PLAIN, []),
        nodes.Enum(PLAIN, ["A"]),
        nodes.Pytree([], None, PLAIN),
        codec("treedef", name(PLAIN), None, tuple_of(), None),
        codec("enumeration", name(PLAIN), tuple_of(), 0),
    ],
    ids=lambda node: getattr(node, "codec", node.kind),
)
def test_each_kind_of_node_has_its_class_checked(modules, root):
    assert refused(root) == {PLAIN}


def test_a_codec_that_is_not_registered_imports_nothing(modules):
    with pytest.raises(ckpt.MismatchError, match="register"):
        ckpt.loads(craft(nodes.Custom(PLAIN, 1, None)))
    assert EVENTS == []


def test_a_function_cannot_stand_as_a_class(modules):
    modules.load("marker")
    for root in (instance(MARK), nodes.Pytree([], None, MARK), nodes.Enum(MARK, ["A"])):
        with pytest.raises(ckpt.MismatchError, match="is now a function"):
            ckpt.loads(craft(root), trust=["marker"])
    assert EVENTS == []


FRIEND = """
import functools, jax, marker, numpy
from marker import Plain, SINGLETON, mark, outer

class Heir(Plain):
    alias = staticmethod(mark)
    inner = Plain
    maker = outer

@functools.wraps(mark)
def disguised():
    pass

@jax.jit
def jitted(x):
    return x

def wrapper():
    pass

wrapper.__wrapped__ = mark
wrapper.held = mark
bound = SINGLETON.method
curried = functools.partial(mark)
TEXT, TABLE, WEIGHTS = "secret", {"f": mark}, numpy.ones(2)
"""


@pytest.mark.parametrize(
    "qualname",
    """mark Plain SINGLETON Plain.method Heir.method Heir.alias Heir.inner Heir.inner.method
    wrapper.__wrapped__ disguised.__wrapped__ bound curried Heir.__init_subclass__""".split(),  # noqa: SIM905
)
def test_a_trusted_module_does_not_admit_what_it_imports(modules, qualname):
    modules.load("friend", FRIEND)
    assert refused(name(f"friend:{qualname}"), trust=["friend"]) == {f"friend:{qualname}"}


@pytest.mark.parametrize("site", ["outer.<locals>.inner", "Heir.maker.<locals>.inner"])
def test_nor_the_functions_nested_in_that(modules, site):
    modules.load("friend", FRIEND.replace("maker", "outer"))
    site = f"friend:{site.replace('maker', 'outer')}"
    assert refused(closure(site, held=1), trust=["friend"]) == {site}


def test_a_trusted_module_admits_what_it_defines(modules):
    friend = modules.load("friend", FRIEND)
    data = craft(tuple_of(name("friend:Heir"), name("friend:jitted")))
    for trust in ("friend", friend, [friend.Heir, friend.jitted]):
        assert ckpt.loads(data, trust=trust) == (friend.Heir, friend.jitted)


@pytest.mark.parametrize(
    "qualname",
    """marker marker.mark wrapper.held wrapper.__globals__ wrapper.__code__ SINGLETON.method
    SINGLETON.__class__ Heir.__base__ Heir.__subclasses__ __builtins__ __builtins__.print
    __loader__.get_data TEXT TABLE __file__""".split(),  # noqa: SIM905
)
def test_an_attribute_chain_leads_nowhere_even_if_trusted(modules, qualname):
    modules.load("friend", FRIEND)
    with pytest.raises(ckpt.MismatchError, match=r"does not exist|is now a"):
        ckpt.loads(craft(name(f"friend:{qualname}")), trust=["friend", f"friend:{qualname}"])
    assert EVENTS == []


def test_trusting_a_class_s_module_does_not_admit_another_module_s_instances(modules):
    modules.load("friend", FRIEND)
    assert refused(name("friend:WEIGHTS"), trust=["numpy"]) == {"friend:WEIGHTS"}


def test_a_lookup_runs_no_getattr_or_property(modules):
    text = """
    def __getattr__(name):
        EVENTS.append(name)
        raise AttributeError(name)
    class Meta(type):
        def __getattr__(cls, name):
            EVENTS.append(name)
            raise AttributeError(name)
        computed = property(lambda cls: EVENTS.append("computed"))
    class Dynamic(metaclass=Meta):
        pass
    """
    modules.load("lazy", text)
    for qualname in ("absent", "Dynamic.absent", "Dynamic.computed"):
        with pytest.raises(ckpt.MismatchError, match="does not exist"):
            ckpt.loads(craft(name(f"lazy:{qualname}")), trust=["lazy"])
    assert EVENTS == []


@pytest.mark.parametrize(
    "text",
    """jax.numpy:save jax.numpy:load jax.numpy:savez jax.numpy:fromfile jax.numpy:set_printoptions
    jax:pure_callback jax.debug:callback jax.debug:print jax.experimental:io_callback
    jax._src.config:Config.update jax.distributed:initialize jax.profiler:start_trace
    jax.tree_util:register_pytree_node jax._src.debugger.core:DebuggerFrame
    numpy:load numpy:save numpy:savetxt numpy:fromfile numpy:memmap numpy:frompyfunc
    numpy:ndarray.tofile numpy:float32.tofile numpy:seterr
    builtins:open builtins:eval builtins:getattr builtins:type builtins:print builtins:__import__
    builtins:str.format builtins:dict.update builtins:object.__setattr__
    operator:attrgetter operator:setitem operator:iadd types:FunctionType argparse:FileType
    enum:Enum pathlib:Path pathlib:Path.write_text os:getcwd pyjaxckpt._api.save:save""".split(),  # noqa: SIM905
)
def test_a_library_s_io_and_reflection_are_not_admitted(text):
    __import__(text.partition(":")[0])
    EVENTS.clear()
    assert refused(name(text)) == {text}


def test_a_library_module_of_the_file_s_choosing_is_not_imported(modules, tmp_path, monkeypatch):
    import jax.nn as listed

    (tmp_path / "extra.py").write_text("from support.crafted import EVENTS\nEVENTS.append('x')\n")
    monkeypatch.setattr(listed, "__path__", [*listed.__path__, str(tmp_path)])
    assert refused(name(f"{listed.__name__}.extra:f")) == {f"{listed.__name__}.extra:f"}
    with pytest.raises(ckpt.MismatchError, match="does not exist"):
        ckpt.loads(craft(name(f"{listed.__name__}.gone:f")))


def test_no_main_module_is_imported_whatever_is_trusted(modules):
    modules.load("tool", "")
    modules.write("tool.__main__", "def f(): pass")
    modules.write("tool.__main__.inner", "def f(): print()")
    for text in ("tool.__main__:f", "tool.__main__.inner:f"):
        with pytest.raises(ckpt.MismatchError, match="does not exist"):
            ckpt.loads(craft(name(text)), trust=["tool", "tool.__main__", text])
    assert EVENTS == []


def test_packages_are_matched_at_dots(modules):
    for module in ("pack", "pack.one", "pack.one.deep", "pack.one_more", "pack_more"):
        modules.write(module, "def f(): print()")
    for text in ("pack.one_more:f", "pack_more:f"):
        assert refused(name(text), trust=["pack.one"]) == {text}
    assert ckpt.loads(craft(name("pack.one.deep:f")), trust=["pack.one"]).__name__ == "f"
    assert EVENTS == ["import pack", "import pack.one", "import pack.one.deep"]
    EVENTS.clear()
    assert refused(name("pack:f"), trust=["pack.one"]) == {"pack:f"}


@pytest.mark.parametrize("trust", [True, "*", ["*"], [""], ["marker.*"]])
def test_there_is_no_trust_all(modules, trust):
    with pytest.raises((TypeError, ValueError), match="trust"):
        ckpt.loads(craft(name(MARK)), trust=trust)
    assert EVENTS == []


@pytest.mark.parametrize(
    ("qualname", "own", "installed"),
    [
        *((q, True, True) for q in ("Pair", "Colour", "Node", "Node.__call__")),
        *((q, True, False) for q in ("Config.method", "Node.method", "Plain", "free")),
        ("Node.method.<locals>.nested", True, False),
        *((q, False, False) for q in ("Config", "Finalised", "Pair._make")),
    ],
)
def test_what_an_imported_module_has_admitted(modules, qualname, own, installed):
    for module, is_admitted in (("mine", own), ("theirs", installed)):
        text = f"{module}:{qualname}"
        root = closure(text) if "<" in text else name(text)
        modules.write(module, MODELS, installed=module == "theirs")
        assert refused(root) == {text}
        modules.load(module)
        if is_admitted:
            assert ckpt.loads(craft(root)).__qualname__ == qualname
        else:
            assert refused(root) == {text}


def test_a_module_that_the_load_itself_imports_does_not_count_as_imported(modules):
    modules.write("mine", MODELS)
    modules.write("friend", "from mine import Pair")
    with pytest.raises(ckpt.UntrustedError, match="friend:Pair"):
        ckpt.loads(craft(name("friend:Pair")), trust=["friend"])


def test_no_constructor_runs(modules):
    mine = modules.load("mine", MODELS)
    loaded = ckpt.loads(craft(nodes.Object(cls="mine:Config", fields=[("size", -1)])))
    assert (type(loaded), loaded.size, EVENTS) == (mine.Config, -1, [])


@pytest.mark.parametrize(
    "attribute", ["__class__", "__dict__", "__reduce_ex__", "__array_interface__", "method", "area"]
)
def test_special_attributes_methods_and_properties_cannot_be_set(modules, attribute):
    modules.load("mine", MODELS)
    root = nodes.Object(cls="mine:Config", fields=[("size", 1)], attributes=[(attribute, 1)])
    with pytest.raises(ckpt.MismatchError, match=r"special attribute|would hide"):
        ckpt.loads(craft(root))


def test_cached_values_and_listed_special_attributes_can(modules):
    modules.load("mine", MODELS)
    attributes = [("cached", 7), ("__doc__", "text")]
    root = nodes.Object(cls="mine:Config", fields=[("size", 1)], attributes=attributes)
    assert vars(ckpt.loads(craft(root))) == {"size": 1, **dict(attributes)}


@pytest.mark.parametrize("attribute", ["__code__", "__globals__", "__call__", "__setstate__"])
def test_nor_on_a_partial_a_closure_or_through_an_aliased_dictionary(modules, attribute):
    modules.load("mine", MODELS + "class Bag(dict): pass")
    pair = (attribute, name("builtins:len"))
    for root in (
        partial(name("builtins:len"), attributes=[pair]),
        nodes.Closure("mine:Node.method.<locals>.nested", alone=True, attributes=[pair]),
        nodes.Object(cls="mine:Bag", base=nodes.Dict([pair]), aliased=True),
    ):
        with pytest.raises(ckpt.MismatchError, match=attribute):
            ckpt.loads(craft(root), trust=["mine"])


def test_an_object_that_existed_before_is_never_changed(modules):
    text = """
    class Tag:
        def __new__(cls):
            return TAG
    TAG = object.__new__(Tag)
    TAG.level = 1
    def outer():
        def inner():
            pass
    def stand_in():
        pass
    """
    tags = modules.load("tags", text)
    claims_to_be = nodes.Object(cls="tags:Tag", attributes=[("level", 2)], singleton="TAG")
    on_a_cycle = nodes.Object(cls="tags:Tag", attributes=[("level", 2)], singleton="TAG")
    on_a_cycle.attributes.append(("me", on_a_cycle))
    for root in (claims_to_be, on_a_cycle, instance("tags:Tag", level=2)):
        assert ckpt.loads(craft(root), trust=["tags"]) is not tags.TAG
    with pytest.raises(ckpt.MismatchError, match="is now a Tag"):
        ckpt.loads(craft(instance("tags:TAG", level=2)), trust=["tags"])
    site = "tags:outer.<locals>.inner"
    labelled = craft(nodes.Closure(site, alone=True, attributes=[("level", 2)]))
    assert ckpt.loads(labelled, rename={site: tags.stand_in}) is tags.stand_in
    assert (vars(tags.TAG), vars(tags.stand_in)) == ({"level": 1}, {})


@pytest.mark.parametrize("cls", ["builtins:object", "builtins:dict", "functools:partial"])
def test_an_admitted_built_in_class_takes_no_attributes(cls):
    with pytest.raises(ckpt.MismatchError, match="another kind of class"):
        ckpt.loads(craft(instance(cls, level=2)))


def test_a_cell_holds_only_the_module_that_its_function_imports(modules):
    text = """
    def outer():
        import math
        def inner():
            return math
    """
    modules.load("importer", text)

    def load(module):
        root = nodes.Closure(
            "importer:outer.<locals>.inner", alone=True, imports=[("math", module)]
        )
        return ckpt.loads(craft(root), trust=["importer"])

    assert load("math")() is sys.modules["math"]
    with pytest.raises(ckpt.MismatchError, match="does not import marker"):
        load("marker")
    assert EVENTS == []


def test_a_relative_import_does_not_let_a_cell_hold_another_module(modules):
    text = """
    def outer():
        from .marker import mark
        def inner():
            return mark
    """
    modules.load("importer", text)
    for module in ("marker", "importer.marker"):
        root = nodes.Closure(
            "importer:outer.<locals>.inner", alone=True, imports=[("mark", module)]
        )
        with pytest.raises(ckpt.MismatchError, match="does not import"):
            ckpt.loads(craft(root), trust=["importer"])
    assert EVENTS == []


def test_a_generator_expression_is_not_a_function(modules):
    modules.load("loops", "def outer(items): return (item for item in items)")
    with pytest.raises(ckpt.MismatchError, match="does not exist"):
        ckpt.loads(craft(closure("loops:outer.<locals>.<genexpr>")), trust=["loops"])


def test_an_object_in_rename_is_trusted_but_not_what_it_inherits(modules):
    friend = modules.load("friend", FRIEND.replace("maker", "outer"))
    rename = {"old:Name": friend.Heir}
    assert ckpt.loads(craft(name("old:Name")), rename=rename) is friend.Heir
    for root in (name("old:Name.method"), closure("old:Name.outer.<locals>.inner", held=1)):
        (needed,) = refused(root, rename=rename)
        assert callable(ckpt.loads(craft(root), rename=rename, trust=[needed]))


def test_a_name_in_rename_is_not_trusted(modules):
    assert refused(name("old:f"), rename={"old:f": MARK}) == {MARK}
    assert refused(name("old:mark"), rename={"old": "marker"}, trust=["old"]) == {MARK}


def test_select_and_replace_need_only_what_is_left(modules):
    data = craft(nodes.Dict([("good", 1), ("bad", name(MARK))]))
    assert ckpt.loads(data, select="good") == 1
    assert ckpt.loads(data, replace={"bad": 2}) == {"good": 1, "bad": 2}
    assert EVENTS == []


def test_the_error_s_names_are_enough_for_one_retry(modules):
    modules.write("other", "def f(): print()")
    modules.write("friend", "from other import f\ndef g(): pass")
    routes = [root for route, (root, _) in ROUTES.items() if route != "cell"]
    data = craft(tuple_of(*routes, name("friend:f"), name("friend:g"), name("numpy:load")))
    with pytest.raises(ckpt.UntrustedError):
        ckpt.loads(data, trust=["friend"])
    assert "friend" not in sys.modules  # every spelling is judged before any import
    modules.load("friend")
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data, trust=["friend"])
    names = caught.value.names
    assert "import marker" not in EVENTS
    assert "friend:g" not in names
    assert "trust=['marker', 'numpy:load', 'other']" in str(caught.value)
    assert ckpt.loads(data, trust=["friend", *names])[-1] is np.load


def test_no_array_is_read_before_the_names_are_judged(modules):
    marker = modules.load("marker")
    data = bytearray(ckpt.dumps([np.full(64, 7, np.uint8), marker.mark]))
    data[data.index(b"\x07" * 64)] = 0
    with pytest.raises(ckpt.UntrustedError):
        ckpt.loads(data)
    with pytest.raises(ckpt.FormatError):
        ckpt.loads(data, trust=["marker"])


def test_load_into_takes_no_code_from_the_file(modules, tmp_path):
    path = tmp_path / "state.jaxckpt"
    path.write_bytes(craft(instance(PLAIN, step=3, function=name(MARK))))
    with pytest.warns(ckpt.CheckpointWarning, match="function is builtins:len in the template"):
        loaded = ckpt.load_into(path, types.SimpleNamespace(step=0, function=len))
    assert (vars(loaded), EVENTS) == ({"step": 3, "function": len}, [])


def test_load_into_checks_the_state_of_a_codec(modules, tmp_path):
    mine, path = modules.load("mine", MODELS), tmp_path / "state.jaxckpt"
    ckpt.register(mine.Plain, to_state=lambda obj: None, from_state=lambda state, version: state)
    states = [name(MARK), name(PLAIN)]
    path.write_bytes(craft(nodes.List([nodes.Custom("mine:Plain", 1, state) for state in states])))
    like = [mine.Plain(), mine.Plain()]
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.load_into(path, like)
    assert EVENTS == []
    assert set(caught.value.names) == {MARK, PLAIN}
    assert ckpt.load_into(path, like, trust=caught.value.names)[0] is sys.modules["marker"].mark
