"""Files keep loading, or say why not, when the program moves on."""

import dataclasses
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._objects.kinds.custom import USER_CODECS

pytestmark = pytest.mark.core

HEADS = {
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass {}:",
    "slots": "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass {}:",
    "namedtuple": "import typing\nclass {}(typing.NamedTuple):",
}


@pytest.fixture(params=HEADS)
def define(request, modules):
    def define(*fields, name="Net", module="nets"):
        text = "\n    ".join([HEADS[request.param].format(name), *fields])
        return getattr(modules.write(module, text), name)

    return define


@pytest.fixture
def data(define):
    return ckpt.dumps({"net": define("a: int", "b: int")(1, 2), "w": np.ones(2)})


def test_reordered_fields(define, data):
    new = define("b: int", "a: int")
    assert ckpt.loads(data)["net"] == new(a=1, b=2)


def test_new_fields_with_defaults_warn_once(define):
    old = define("a: int")
    data = ckpt.dumps([old(1), old(2)])
    new = define("a: int", "b: int = 5", "c: str = 'x'")
    with pytest.warns(ckpt.CheckpointWarning, match="(?s)Net: b.*Net: c") as caught:
        assert ckpt.loads(data) == [new(1), new(2)]
    assert len(caught) == 1


def test_every_difference_is_listed_with_versions_and_remedies(define, data):
    new = define("c: int", "d: int")
    with pytest.raises(ckpt.MismatchError) as caught:
        ckpt.loads(data)
    for words in ("'a' was removed (at net)", "'b' was removed", "'c' is new", "'d' is new"):
        assert words in str(caught.value)
    with pytest.MonkeyPatch.context() as patch:
        then = jax.__version__
        patch.setattr(jax, "__version__", "99")
        with pytest.raises(ckpt.MismatchError, match=f"jax {then} then, 99 now"):
            ckpt.loads(data)
    rename = {("nets:Net", "a"): "c", ("nets:Net", "b"): None}
    assert ckpt.loads(data, rename=rename, replace={"net.d": 9})["net"] == new(1, 9)
    assert ckpt.loads(data, select="w").tolist() == [1, 1]


def test_moved_classes(define, data):
    other = define("a: int", "b: int", name="Other")
    with pytest.raises(ckpt.MismatchError, match=r"nets:Net: it does not exist.*\(at net\)"):
        ckpt.loads(data)
    assert ckpt.loads(data, rename={"nets:Net": other})["net"] == other(1, 2)
    assert ckpt.loads(data, rename={"nets:Net": "nets:Other"})["net"] == other(1, 2)
    assert ckpt.loads(data, replace={"net": "mine"})["net"] == "mine"
    moved = define("a: int", "b: int", module="lib.nets")
    assert ckpt.loads(data, rename={"nets": "lib.nets"})["net"] == moved(1, 2)


def test_replace_reports_a_path_that_matches_nothing(data):
    for path in ("net.typo", "nothing", "net.a.deeper"):
        with pytest.raises(ckpt.MismatchError, match="matches nothing"):
            ckpt.loads(data, replace={path: 0})


def test_a_missing_function_is_reported_at_its_own_path(modules):
    data = ckpt.dumps({"m": {"act": modules.write("acts", "def act(): pass").act}})
    modules.write("acts", "")
    with pytest.raises(ckpt.MismatchError, match=r"acts:act: .*\(at m\.act\)"):
        ckpt.loads(data, trust=["acts"])


def test_editing_a_default_does_not_change_a_saved_object(modules):
    text = HEADS["dataclass"].format("Net") + "\n    scale: float = {}\n    def __init__(s): pass"
    data = ckpt.dumps(modules.write("defaults", text.format(1.0)).Net())
    assert vars(ckpt.loads(data)) == {}
    modules.write("defaults", text.format(2.0))
    assert ckpt.loads(data).scale == 1.0


def make_local():
    @dataclasses.dataclass
    class Local:
        value: object

        def get(self):
            return self.value

    return Local


def test_local_classes_warn_and_load_through_rename():
    first, second = make_local(), make_local()
    name = f"{__name__}:make_local.<locals>.Local"
    with pytest.warns(ckpt.CheckpointWarning, match="will need rename"):
        data = ckpt.dumps([first(1), second(2)])
    with pytest.raises(ckpt.MismatchError, match="inside a function"):
        ckpt.loads(data)
    assert ckpt.loads(data, rename={name: first, f"{name}#2": second}) == [first(1), second(2)]


def test_enums_keep_their_names_and_not_their_numbers(modules):
    text = "import enum\nKind = enum.Enum('Kind', {!r}, module=__name__)"
    data = ckpt.dumps(modules.write("kinds", text.format("A B")).Kind.B)
    assert modules.write("kinds", text.format("B A")).Kind.B is ckpt.loads(data)
    modules.write("kinds", text.format("A C"))
    with pytest.raises(ckpt.MismatchError, match="no member 'B'"):
        ckpt.loads(data)


def test_a_treedef_is_not_reused_after_its_fields_move(modules):
    text = "import collections\nP = collections.namedtuple('P', {!r})"
    data = ckpt.dumps(jax.tree.structure(modules.write("pairs", text.format("a b")).P(1, 2)))
    modules.write("pairs", text.format("b a"))
    with pytest.raises(ckpt.MismatchError, match="had the fields"):
        ckpt.loads(data)


class Resource:
    def __init__(self, size):
        self.size, self.lock = size, threading.Lock()


def test_codecs_and_their_versions():
    ckpt.register(Resource, to_state=lambda r: {"kb": r.size}, from_state=lambda s, v: s)
    old = ckpt.dumps(Resource(jnp.asarray(2)))

    def from_state(state, version):
        return Resource(state["kb"] * 1000 if version == 1 else state["bytes"])

    ckpt.register(Resource, to_state=lambda r: {"bytes": r.size}, from_state=from_state, version=2)
    new = ckpt.dumps(Resource(5))
    assert (ckpt.loads(old).size, ckpt.loads(new).size) == (2000, 5)
    assert ckpt.loads(old, select="kb") == 2
    ckpt.register(Resource, to_state=vars, from_state=from_state)
    with pytest.raises(ckpt.MismatchError, match="version 1, and the file needs 2"):
        ckpt.loads(new)
    del USER_CODECS[Resource]
    with pytest.raises(ckpt.MismatchError, match="has none here"):
        ckpt.loads(new)


STRANGER = """
import threading, jax
ORDER = {order!r}  # stands for the order of a set under one hash seed

@jax.tree_util.register_pytree_node_class
class Node:
    def __init__(self, **values):
        {store}
        {extra}
    def tree_flatten(self):
        return [{fetch} for name in ORDER], None
    @classmethod
    def tree_unflatten(cls, aux, children):
        return cls(**dict(zip(ORDER, children)))
    def get(self, name):
        return {fetch}
"""


@pytest.mark.parametrize("extra", ["pass", "self.lock = threading.Lock()"])
@pytest.mark.parametrize(
    ("store", "fetch"),
    [("vars(self).update(values)", "getattr(self, name)"), ("self.d = values", "self.d[name]")],
)
def test_children_are_never_swapped(modules, store, fetch, extra):
    def library(order):
        return STRANGER.format(order=order, store=store, fetch=fetch, extra=extra)

    tied = jnp.zeros(1)
    data = ckpt.dumps(modules.write("stranger", library("abc")).Node(a=tied, b=jnp.ones(1), c=tied))
    modules.forget()
    modules.edit("stranger", library("bca"))
    with pytest.warns(ckpt.CheckpointWarning, match="stranger:ORDER"):
        node = ckpt.loads(data, trust=["stranger"])
    assert [node.get(name).item() for name in "abc"] == [0, 1, 0]
    assert hasattr(node, "lock") == ("lock" in extra)


def test_hooks_are_not_used_where_they_would_lose_data(modules):
    text = STRANGER.format(
        order="a", store="vars(self).update(values)", fetch="getattr(self, name)",
        extra="self.lock, self.note = threading.Lock(), ''",
    )  # fmt: skip
    node = modules.write("lossy", text).Node(a=1)
    assert trip(node).a == 1
    node.note = "set later"
    with pytest.raises(ckpt.UnsupportedError, match="cannot save lock"):
        ckpt.dumps(node)
