"""`pyjaxckpt stablehlo`."""

import argparse

from .._io import checkpoint
from .._io.document import CheckpointDocument
from .._programs import unbundling
from . import output
from .places import new_folder, one_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"""examples:
  pyjaxckpt stablehlo model.jaxckpt predict -o predict
  pyjaxckpt stablehlo model.jaxckpt predict --size batch=8 --platform cuda -o predict

The folder gets {unbundling.MODULE_NAME}, a .npy file for each weight, and
{unbundling.LISTING_NAME}, which lists the arguments of the module's `main` in order.
A weight whose dtype NumPy lacks is written as unsigned integers with the same bits.
A program with checks has one more result, which is 0 or the number of a message in `checks`.
A module that calls JAX's kernels for linear algebra needs a runtime that has them.
"""
    parser.add_argument("path", help="a checkpoint, or its URL")
    parser.add_argument("name", nargs="?", help="the program; not needed if there is only one")
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a new folder")
    parser.add_argument("--platform", default="cpu", help="one of the program's; cpu by default")
    parser.add_argument(
        "--size",
        metavar="NAME=N",
        type=_size,
        action="append",
        default=[],
        help="fix a symbolic size, as most runtimes need; may be repeated",
    )


def _size(given: str) -> tuple[str, int]:
    name, _, number = given.partition("=")
    if not number.isdecimal() or not int(number):
        raise argparse.ArgumentTypeError(f"{given!r} is not like batch=8")
    return name, int(number)


def run(args: argparse.Namespace) -> int:
    folder = new_folder(args.output)

    def write(opened: checkpoint.Checkpoint) -> list[dict[str, object]]:
        document = CheckpointDocument(opened)
        sizes = dict(args.size)
        return list(
            unbundling.write_folder(document, args.name, args.platform, sizes, folder)["arguments"]
        )

    rows = [
        [
            (str(position), "label"),
            (str(entry["name"]), ""),
            (f"{entry['dtype']}{entry['shape']}".replace("'", ""), "array"),
            (str(entry["file"] or "an input"), "note"),
        ]
        for position, entry in enumerate(checkpoint.read(one_checkpoint(args.path), write))
    ]
    output.write([[(f"{folder / unbundling.MODULE_NAME} takes:", "label")], *output.table(rows)])
    return output.FINE
