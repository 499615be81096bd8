"""Puts a tree into each format that pyjaxckpt reads. Each function returns what to open."""

import numpy as np
import orbax.checkpoint as ocp
from flax import serialization
from law_calls import command
from law_views import as_dictionaries, is_array, name_of, walk

import pyjaxckpt as ckpt

INDEX = "model.safetensors.index.json"
# Two weights to a shard, so that even the smallest model has several.
SHARD_SIZE = 16


def checkpoint(tree, folder):
    path = folder / "model.jaxckpt"
    ckpt.save(path, tree)
    return path


def safetensors(tree, folder):
    path = folder / "model.safetensors"
    ckpt.save_arrays(path, tree)
    return path


def shards(tree, folder):
    ckpt.save_arrays(folder / "model.safetensors", tree, shard_size=SHARD_SIZE)
    return folder / INDEX


def npz(tree, folder):
    path = folder / "model.npz"
    ckpt.save_arrays(path, tree)
    return path


def text_form(tree, folder):
    path = folder / "model.json"
    command("convert", checkpoint(tree, folder), path)
    return path


def flax(tree, folder):
    path = folder / "model.msgpack"
    path.write_bytes(serialization.msgpack_serialize(as_dictionaries(tree)))
    return path


def orbax(tree, folder):
    path = folder / "orbax"
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(path, as_dictionaries(tree))
    return path


def mapping(tree, folder):
    """Flat, as a PyTorch `state_dict` is."""
    return {name_of(path): np.array(value) for path, value in walk(tree) if is_array(value)}


FORMATS = {
    write.__name__: write
    for write in (checkpoint, safetensors, shards, npz, text_form, flax, orbax, mapping)
}
