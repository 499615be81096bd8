"""`pyjaxckpt run`."""

import argparse
import os

from .._api.programs import load_program
from .._programs import array_files
from .._storage.base import Place
from . import output
from .output import UsageError
from .places import one_checkpoint, place_of

_SUFFIXES = (".npy", ".npz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt run model.jaxckpt predict x.npy -o y.npy
  pyjaxckpt run model.jaxckpt sample key=key.npy batch.x=x.npy -o out.npz
  pyjaxckpt run model.jaxckpt predict inputs.npz -o out.npz

Floats are converted to the program's dtype, and so are integers that fit. A random key is
its `jax.random.key_data`. A .npz output holds each array under its path in the result.

A program is code: run only files whose origin you trust. `pyjaxckpt show` lists its inputs.
"""
    parser.add_argument("path", help="a checkpoint, or its URL")
    parser.add_argument("name", nargs="?", help="the program; not needed if there is only one")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .npy file for the next input, NAME=FILE.npy, or a .npz file of inputs by name",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="a .npz file, or .npy for one array"
    )
    parser.add_argument(
        "--trust",
        metavar="NAME",
        action="append",
        default=[],
        help="allow this custom call; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    name = args.name
    inputs = args.inputs
    if name and name.endswith(_SUFFIXES):
        name, inputs = None, [name, *inputs]
    if not args.output.endswith(_SUFFIXES):
        raise UsageError(f"-o takes a .npy or a .npz file, not {args.output}.")
    sources = list(map(_source, inputs))
    target = place_of(args.output)
    program = load_program(one_checkpoint(args.path), name, trust=args.trust)
    output.write([(line, "")] for line in array_files.run_on_files(program, sources, target))
    return output.FINE


def _source(given: str) -> tuple[str | None, Place]:
    name, equals, path = given.partition("=")
    is_named = equals and "://" not in name and not os.path.exists(given)
    return (name, place_of(path)) if is_named else (None, place_of(given))
