"""`program` and `load_program`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._arrays import transfers
from .._arrays.targets import ShardingRule
from .._io import checkpoint
from .._io.document import CheckpointDocument
from .._programs import loading
from .._programs.running import Program
from .._programs.specs import ProgramSpec, make_spec
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate_saved


def program(
    fn: Callable[..., Any],
    *example_args: Any,
    shapes: Sequence[Any] | None = None,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
    gradient: bool = False,
) -> ProgramSpec:
    """Describe a function to store with a tree, so that it runs with none of its source.

    Args:
        fn: Called as `fn(tree, *args)` during the save, under the rules of `jax.jit`. NumPy
            arrays in the tree are traced too. An array that it closes over is copied into the
            program, unless it is one of the tree's. That stays a weight, or the save is refused.
        *example_args: Arrays, numbers or `ShapeDtypeStruct`s, or containers of them. Only their
            shapes and dtypes are kept. An object, such as an `eqx.nn.State`, keeps the example's
            static data. Any other value, such as a string, must be written into `fn`.
        shapes: For each argument, None or a `jax.export` shape spec such as `"batch, _"`.
        platforms: Where it will be able to run, of those and `"rocm"`. Exporting needs no
            such device.
        gradient: Also store its derivative, so that `jax.grad` works on the loaded program.

    Returns:
        A value for the `programs` dictionary of `save`, `dumps` or `save_async`.

    Note:
        As in JAX, an array at several paths is a separate weight at each, though it is stored once.
        A shared variable or module, as in NNX or `eqx.nn.Shared`, stays one weight.

        Sharded weights are exported as whole arrays, and `with_sharding_constraint` is left out, so
        the program runs on one device or many. A function that uses `shard_map` or names explicit
        mesh axes needs as many devices as it was saved with.

    Examples:
        >>> import jax.numpy as jnp, pyjaxckpt as ckpt
        >>> def predict(tree, x):
        ...     return x @ tree["w"]
        >>> spec = ckpt.program(predict, jnp.ones((1, 2)), shapes=("batch, _",))
        >>> ckpt.save("linear.jaxckpt", {"w": jnp.ones(2)}, programs={"predict": spec})
        >>> ckpt.load_program("linear.jaxckpt")
        <Program predict(x: float32[batch,2]) -> float32[batch] for cpu, cuda, tpu>
    """
    return make_spec(fn, example_args, shapes, platforms, gradient)


def load_program(
    path: "Location | Place",
    name: str | None = None,
    *,
    trust: Iterable[Any] = (),
    sharding: ShardingRule = None,
    storage_options: StorageOptions = None,
) -> Program:
    """Read a stored program and the arrays that it uses. No class of the tree is needed.

    A program is code, and XLA is not a sandbox. Run only files whose origin you trust.

    Args:
        path: A path, an fsspec URL or a binary file object.
        name: The program's name. It may be left out if the file has only one.
        trust: Custom calls to allow, beyond JAX's own numerical kernels, and classes that the
            result may have, as for `load`.
        sharding: Where the weights go, as for `load`.
        storage_options: Passed to fsspec for a URL.

    Returns:
        A `Program`, to call with the arguments that followed the tree.

    Raises:
        UntrustedError: It has a custom call that is not listed. Nothing was compiled.
        MismatchError: There is no such program, or it is not for this platform or this JAX.

    Examples:
        >>> import jax.numpy as jnp, pyjaxckpt as ckpt
        >>> spec = ckpt.program(lambda tree, x: tree["w"] + x, jnp.zeros(2))
        >>> ckpt.save("shift.jaxckpt", {"w": jnp.ones(2)}, programs={"shift": spec})
        >>> ckpt.load_program("shift.jaxckpt", "shift")(jnp.arange(2.0))
        Array([1., 2.], dtype=float32)
    """
    with transfers.allow_transfers():
        return checkpoint.read(
            locate_saved(path, storage_options),
            lambda opened: loading.load(CheckpointDocument(opened), name, trust, sharding),
        )
