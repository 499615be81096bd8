"""Each way to save and load a flat dictionary of JAX arrays, as its documentation suggests."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import pyjaxckpt as ckpt

Tree = dict[str, jax.Array]


class Contender(NamedTuple):
    write: Callable[[Path, Tree], object]
    read: Callable[[Path, Any], Any]  # the second argument is an abstract template
    syncs_itself: bool = False

    def save(self, path: Path, tree: Tree) -> None:
        """Until the bytes are on the disk."""
        self.write(path, tree)
        if not self.syncs_itself:
            for entry in (*(path.rglob("*") if path.is_dir() else ()), path, path.parent):
                descriptor = os.open(entry, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)

    def load(self, path: Path, like: Any) -> Any:
        """Until the arrays are ready in JAX."""
        return jax.block_until_ready(self.read(path, like))


def ours(*, mmap: bool = False, compress: bool = False) -> Contender:
    return Contender(
        lambda path, tree: ckpt.save(path, tree, compress=compress, progress=False),
        lambda path, like: ckpt.load(path, mmap=mmap, progress=False),
        syncs_itself=True,
    )


def _safetensors() -> Contender:
    from safetensors.flax import load_file, save_file

    # save_file replaces the values of the dictionary that it is given.
    return Contender(
        lambda path, tree: save_file(dict(tree), path), lambda path, _: load_file(path)
    )


def _equinox() -> Contender:
    import equinox as eqx

    return Contender(eqx.tree_serialise_leaves, eqx.tree_deserialise_leaves)


def _orbax() -> Contender:
    import orbax.checkpoint as ocp

    checkpointer = ocp.StandardCheckpointer()

    def write(path: Path, tree: Tree) -> None:
        checkpointer.save(path, tree)
        checkpointer.wait_until_finished()

    return Contender(write, checkpointer.restore)


def _flax() -> Contender:
    from flax.serialization import msgpack_restore, to_bytes

    return Contender(
        lambda path, tree: path.write_bytes(to_bytes(tree)),
        lambda path, _: jax.device_put(msgpack_restore(path.read_bytes())),
    )


def _pickle() -> Contender:
    def write(path: Path, tree: Tree) -> None:
        with path.open("wb") as file:
            pickle.dump(tree, file, protocol=5)

    def read(path: Path, like: Any) -> Any:
        with path.open("rb") as file:
            return pickle.load(file)

    return Contender(write, read)


def _raw() -> Contender:
    """Bytes alone, on one thread: no names, no checksums, and no JAX on the way back."""

    def write(path: Path, tree: Tree) -> None:
        with path.open("wb") as file:
            for array in tree.values():
                file.write(np.asarray(array).reshape(-1).view(np.uint8))

    return Contender(write, lambda path, _: np.fromfile(path, np.uint8))


OURS, MAPPED, COMPRESSED, FLOOR = "pyjaxckpt", "pyjaxckpt mmap", "pyjaxckpt compress", "raw I/O"
PEERS = ("safetensors", "Equinox", "Orbax", "Flax msgpack", "pickle")
MAKERS: dict[str, Callable[[], Contender]] = {
    OURS: ours,
    MAPPED: lambda: ours(mmap=True),
    COMPRESSED: lambda: ours(compress=True),
    **dict(zip(PEERS, (_safetensors, _equinox, _orbax, _flax, _pickle))),
    FLOOR: _raw,
}
