"""Programs whose modules were swapped for ones that `save` would never write."""

import base64
import dataclasses
import io

import jax
import numpy as np
import pytest

import pyjaxckpt as ckpt
from fuzz.mutate import seal, unseal

X = np.ones(2, "float32")
CALLS = []


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Region:
    x: object


jax.export.register_pytree_node_serialization(
    Region,
    serialized_name="test_edited_modules.Region",
    serialize_auxdata=lambda _: b"data",
    deserialize_auxdata=lambda data: CALLS.append(data) or (),
)


@pytest.fixture(scope="module")
def sound():
    spec = ckpt.program(lambda tree, x: x * 2, X, platforms="cpu", gradient=True)
    return ckpt.dumps({}, programs={"double": spec})


def with_module(data, member, function, *args, **kwargs):
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("ALL")]
    export = jax.export.export(jax.jit(function), platforms=["cpu"], disabled_checks=unchecked)
    body, manifest = unseal(data)
    serialized = export(*args, **kwargs).serialize()
    manifest["graph"]["programs"][0][member] = base64.b64encode(serialized).decode()
    return io.BytesIO(seal(body, manifest))


@pytest.mark.parametrize("member", ["module", "gradient"])
@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (lambda x: [Region(x)], [X], {}),
        (lambda x: Region(x), [X], {}),
        (lambda x: {"y": x}, [X], {}),
        (lambda box: [box.x], [Region(X)], {}),
        (lambda box: [box.x], [], {"box": Region(X)}),
    ],
    ids=["in the result", "as the result", "a dictionary", "an argument", "a keyword"],
)
def test_a_module_takes_and_gives_only_arrays(sound, member, function, args, kwargs):
    file = with_module(sound, member, function, *args, **kwargs)
    with pytest.raises(ckpt.MismatchError, match="not flat lists of arrays"):
        ckpt.load_program(file)
    assert not CALLS


@pytest.mark.parametrize("member", ["module", "gradient"])
def test_a_custom_call_is_found_in_a_branch_of_either_module(sound, member):
    def function(x):
        return [jax.lax.cond(x[0] > 0, jax.jit(jax.ffi.ffi_call("marker", x)), abs, x)]

    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.load_program(with_module(sound, member, function, X))
    assert caught.value.names == ("marker",)
