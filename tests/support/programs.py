"""A small model with programs, and a way to edit their records."""

import functools
import io

import jax
import jax.numpy as jnp
from msgspec import structs

import pyjaxckpt as ckpt
from pyjaxckpt._io import checkpoint
from pyjaxckpt._io.document import CheckpointDocument
from pyjaxckpt._io.document_writer import write_document
from pyjaxckpt._storage.locate import locate

X = jnp.arange(6.0).reshape(2, 3) / 4
PARAMS = {
    "layers": [{"w": X.T @ X - 1, "b": X[0]}, {"w": X.T - 0.5}],
    "unused": jnp.ones(4),
    "scale": jnp.array(3.0),
}


def mlp(params, x):
    first, second = params["layers"]
    return jax.nn.relu(x @ first["w"] + first["b"]) @ second["w"]


@functools.cache
def mlp_file():
    programs = {
        "predict": ckpt.program(mlp, X, shapes=("batch, _",), gradient=True),
        "scale": ckpt.program(lambda params, x: params["scale"] * x, 1.0),
    }
    return ckpt.dumps(PARAMS, programs=programs)


def loaded(tree, *args, **options):
    data = ckpt.dumps(tree, programs={"program": ckpt.program(*args, **options)})
    return ckpt.load_program(io.BytesIO(data))


def edited(data, changes_for):
    """The file with other members in each of its programs."""
    file = io.BytesIO()

    def write(opened):
        document = CheckpointDocument(opened)
        programs = [structs.replace(one, **changes_for(one)) for one in document.graph.programs]
        graph = structs.replace(document.graph, programs=tuple(programs))
        write_document(document.edited(graph=graph), locate(file), None)

    checkpoint.read(locate(io.BytesIO(data)), write)
    return file.getvalue()
