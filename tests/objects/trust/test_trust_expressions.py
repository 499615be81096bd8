"""What a stored lambda can reach when it is called."""

import functools
import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.crafted import EVENTS, MARKER, MarkedModules, attr, call, craft, expression, var
from support.written_graphs import edit_manifest

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph.nodes import Expression

pytestmark = pytest.mark.core

HOLDERS = """
import dataclasses

@dataclasses.dataclass
class Region:
    held: object
    def method(self):
        EVENTS.append("call")
    @property
    def same(self):
        return self.held

@dataclasses.dataclass
class Proxy:
    inner: object
    def __getattr__(self, name):
        return self.inner[name] if type(self.inner) is dict else getattr(self.inner, name)

class Stranger:
    @property
    def computed(self):
        EVENTS.append("property")
    def __getattr__(self, name):
        EVENTS.append("getattr")
    def sum(self):
        EVENTS.append("call")
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with MarkedModules(tmp_path_factory.mktemp("modules")) as modules:
        yield modules.load("holders", HOLDERS), modules.load("marker", MARKER)


def run(body, argument):
    EVENTS.clear()
    return ckpt.loads(craft(expression(body)))(argument)


def assert_refused(body, argument):
    with pytest.raises(ckpt.UntrustedError, match="a stored lambda may not use"):
        run(body, argument)
    assert EVENTS == []


def test_it_reaches_data_fields_and_trusted_properties(made):
    holders, marker = made
    box = holders.Region(marker.mark)
    assert run(attr(var(), "held"), box) is run(attr(var(), "same"), box) is marker.mark
    assert run(attr(var(), "held"), holders.Proxy(box)) is marker.mark
    assert run(attr(var(), "f"), holders.Proxy({"f": marker.mark})) is marker.mark
    assert run(attr(var(), "shape"), holders.Proxy(jnp.ones(3))) == (3,)
    assert run(Expression("method", [var()], name="sum"), np.ones(3)) == 3


def test_it_reaches_no_method_and_no_stranger_s_property(made):
    holders, _ = made
    assert_refused(call(attr(var(), "method")), holders.Region(1))
    assert_refused(Expression("method", [var()], name="sum"), holders.Stranger())
    assert_refused(attr(var(), "computed"), holders.Stranger())
    assert_refused(attr(var(), "anything"), holders.Stranger())


@pytest.mark.parametrize(
    ("subject", "attribute"),
    [
        (np.ones(1), "tofile"),
        (np.ones(1), "ctypes"),
        (jnp.ones(1), "delete"),
        (np.float32, "tofile"),
        ("text", "format"),
        ([], "append"),
        (math, "cos"),
        (jax.jit(lambda: None), "_fun"),
        (jax.nn.relu, "fun"),
        (functools.partial(len), "func"),
        ((item for item in ()), "gi_frame"),
        (sys._getframe(), "f_globals"),
    ],
    ids=lambda value: value if type(value) is str else type(value).__name__,
)
def test_it_reaches_no_machinery_directly_or_through_a_forwarding_class(made, subject, attribute):
    assert_refused(attr(var(), attribute), subject)
    assert_refused(attr(var(), attribute), made[0].Proxy(subject))


def test_a_forwarding_class_does_not_yield_the_members_of_a_class(made):
    holders, marker = made
    assert_refused(attr(var(), "method"), holders.Proxy(marker.Plain))
    assert_refused(attr(var(), "method"), holders.Proxy(holders.Proxy(marker.Plain)))


@pytest.mark.parametrize("held", [math, sys._getframe(), [].append, str.format], ids=type)
def test_machinery_is_refused_even_where_it_is_held_as_data(made, held):
    for attribute in ("held", "same"):
        assert_refused(attr(var(), attribute), made[0].Region(held))
    assert_refused(Expression("item", [var(), Expression("const", value=0)]), [held])


@pytest.mark.parametrize(("op", "member"), [("attr", "__class__"), ("method", "tofile")])
def test_special_attributes_and_unlisted_methods_are_not_valid(tmp_path, op, member):
    path = tmp_path / "lambda.jaxckpt"
    path.write_bytes(craft(expression(attr(var(), "shape"))))
    edit_manifest(path, lambda m: m["graph"]["nodes"][0]["body"].update(op=op, name=member))
    with pytest.raises(ckpt.FormatError, match=f"'{member}' is not allowed"):
        ckpt.load(path)
