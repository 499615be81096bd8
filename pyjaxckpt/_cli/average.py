"""`pyjaxckpt average`."""

import argparse
import sys

from .._api.average import average
from .._runtime.display import one_line
from .._storage import urls
from .._weights.averaging import shares_of
from .._weights.write import check_model_is_free
from . import output
from .places import add_select_option, one_checkpoint, place_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt average run/step-*.jaxckpt -o mean.jaxckpt
  pyjaxckpt average base.safetensors tuned.safetensors -o mix.safetensors --weights 0.3 0.7
  pyjaxckpt average a.jaxckpt b.jaxckpt -o mean.jaxckpt --select model

All but the selected floating arrays comes from the last source.
"""
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a checkpoint or another library's file")
    add("-o", "--output", metavar="FILE", required=True, help="where to write the mean")
    add(
        "--weights",
        nargs="+",
        type=float,
        metavar="W",
        help="one for each source; equal by default",
    )
    add_select_option(parser, "average only this subtree or pattern")
    add("-f", "--force", action="store_true", help="replace the destination if it exists")


def run(args: argparse.Namespace) -> int:
    sources = args.sources
    destination = args.output
    check_model_is_free(place_of(destination), args.force)
    try:
        shares_of(args.weights, len(sources))
    except ValueError as error:
        raise output.UsageError(f"--weights: {error}.") from None
    for source in sources:
        one_checkpoint(source)
    average(sources, destination, weights=args.weights, select=args.select or None)
    print(
        f"Wrote {one_line(urls.shown(destination))}, the mean of {len(sources)} files.",
        file=sys.stderr,
    )
    return output.FINE
