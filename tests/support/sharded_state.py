"""A tree with every kind of sharded leaf, built and checked with no traffic between devices."""

from contextlib import contextmanager
from unittest import mock

import jax
import ml_dtypes
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec as P

from pyjaxckpt._storage import local

SPECS = {
    "rows": P("data"),
    "columns": P(None, "model"),
    "grid": P("data", "model"),
    "joint": P(("data", "model")),
    "copied": P(),
    "scalar": P(),
    "empty": P(None, "model"),
    "keys": P("data"),
    "key": P(),
}


def mesh_of(data, model, kind=AxisType.Auto, devices=None):
    devices = np.array(devices or jax.devices()[: data * model]).reshape(data, model)
    return Mesh(devices, ("data", "model"), axis_types=(kind, kind))


def values(version=0):
    def counting(dtype, *shape):
        return (np.arange(np.prod(shape, dtype=int)) + version).astype(dtype).reshape(shape)

    return {
        "rows": counting(np.float32, 64, 256),
        "columns": counting(ml_dtypes.bfloat16, 8, 16),
        "grid": counting(np.int32, 16, 8, 3),
        "joint": counting(np.uint8, 32),
        "copied": counting(np.float32, 40, 40),
        "scalar": counting(np.float32),
        "empty": counting(np.float32, 0, 8),
        "keys": counting(np.uint32, 8, 2),
        "key": counting(np.uint32, 2),
    }


def spread(array, sharding):
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def state(mesh, version=0):
    tree = {k: spread(v, NamedSharding(mesh, SPECS[k])) for k, v in values(version).items()}
    for name in ("keys", "key"):
        tree[name] = jax.random.wrap_key_data(tree[name])
    return tree | {"host": np.arange(5) + version, "version": version}


def assert_state(tree, version=0, mesh=None):
    assert tree["version"] == version
    np.testing.assert_array_equal(tree["host"], np.arange(5) + version, strict=True)
    for name, expected in values(version).items():
        leaf = tree[name]
        if mesh is not None:
            assert leaf.sharding.mesh == mesh, name
            assert leaf.sharding.is_equivalent_to(NamedSharding(mesh, SPECS[name]), leaf.ndim), name
        if name.startswith("key"):
            assert jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            leaf = jax.random.key_data(leaf)
        assert leaf.shape == expected.shape
        assert leaf.addressable_shards
        for shard in leaf.addressable_shards:
            found = np.asarray(shard.data)
            np.testing.assert_array_equal(found, expected[shard.index], name, strict=True)


@contextmanager
def counting_reads():
    """Yields a list of the sizes of the reads from local parts and files."""
    sizes, read_into = [], local._FileSource.read_into

    def counted(source, offset, buffers):
        sizes.append(sum(map(len, buffers)))
        read_into(source, offset, buffers)

    with mock.patch.object(local._FileSource, "read_into", counted):
        yield sizes
