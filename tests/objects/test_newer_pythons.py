"""What later releases of Python have added."""

import builtins
import functools
import io

import jax
import numpy as np
import pytest
from support.trips import trip

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


def double(x: float) -> float:
    return 2 * x


def test_a_wrapper_of_an_annotated_function():
    function = jax.custom_jvp(double)
    function.defjvp(lambda primals, tangents: (2 * primals[0], 7 * tangents[0]))
    partial = functools.update_wrapper(functools.partial(double), double)
    function, partial = trip([function, partial])
    assert (jax.grad(function)(1.0), partial(2)) == (7, 4)


def test_a_class_whose_annotations_have_not_been_read(modules):
    model = modules.write("versioned", "class Model:\n    def __init__(self): self.__version__ = 2")
    assert trip(model.Model(), trust=model).__version__ == 2


def test_the_constants_of_a_lambda_that_has_no_source():
    function = eval("lambda x: (x.sum(axis=-1, keepdims=True), None, '')", {})  # noqa: S307
    assert trip(function)(np.ones(1)) == ([1], None, "")


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="it is new in Python 3.15")
def test_the_built_in_frozendict():
    frozen = builtins.frozendict(w=np.ones(1))
    data = ckpt.dumps({"params": frozen, "keyed": {builtins.frozendict(a=1): 2}})
    assert ckpt.loads(data) == {"params": frozen, "keyed": {builtins.frozendict(a=1): 2}}
    assert type(ckpt.loads(data)["params"]) is builtins.frozendict
    assert list(ckpt.load_arrays(io.BytesIO(data))) == ["params.w"]
