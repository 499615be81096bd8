"""`pyjaxckpt convert`: its arguments and its report."""

import argparse
import json
import re
import sys

from .._format.dtypes import ITEM_BYTES, is_floating
from .._runtime.display import bullets, one_line
from .._storage import urls
from .places import add_select_option

_TARGETS = ("jaxckpt", "safetensors", "npz", "json")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}

_DESCRIPTION = """\
Convert between checkpoints, safetensors, .npz and the JSON text form, or from Flax
msgpack and Orbax. The source is known by its contents and the destination by its name.
What the destination cannot hold is reported. Nothing converts from pickle."""
_EXAMPLES = """\
examples:
  pyjaxckpt convert model.jaxckpt small.jaxckpt --compress
  pyjaxckpt convert model.jaxckpt half.jaxckpt --dtype bfloat16
  pyjaxckpt convert many-hosts/ one-file.jaxckpt
  pyjaxckpt convert model.safetensors model.jaxckpt --nest
  pyjaxckpt convert state.jaxckpt weights.safetensors --select params
  pyjaxckpt convert model.jaxckpt out/model.safetensors.index.json --shard-size 2GB
  pyjaxckpt convert orbax-run/1000 state.jaxckpt
  pyjaxckpt convert model.jaxckpt model.json

A pattern or several paths in --select keep the tree's shape and settings, and put None for
the other weights. --skip starts at the source's root, and both see the tree that --nest makes.
An array is never split between shards. The text form may be UTF-8, UTF-16 or UTF-32."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = _DESCRIPTION
    parser.epilog = _EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("source", help="a file, directory or URL")
    add("destination", help="a .jaxckpt, .safetensors, .safetensors.index.json, .npz or .json file")
    add(
        "--from",
        dest="source_format",
        choices=(*_TARGETS, "flax", "orbax"),
        help="the source's format, if it is not recognised",
    )
    add(
        "--to",
        dest="target_format",
        choices=_TARGETS,
        help="the format to write, whatever the name",
    )
    add_select_option(parser, "convert only this subtree, or the arrays that a pattern matches")
    add(
        "--dtype",
        choices=[name for name in ITEM_BYTES if is_floating(name)],
        metavar="DTYPE",
        help="cast the floating arrays, as in --dtype bfloat16",
    )
    add(
        "--skip",
        metavar="PATH",
        action="append",
        default=[],
        help="leave out this path or pattern; may be repeated",
    )
    add(
        "--nest",
        action="store_true",
        help="make names like h.0.weight a tree, and keys like '0' indices",
    )
    add("--compress", action="store_true", help="compress a .jaxckpt or .npz destination")
    add("--level", type=_level, metavar="N", help="compress at this zstd level, 1 to 22")
    add(
        "--shard-size",
        type=_size,
        metavar="SIZE",
        help="of each file under an index (default: 5GB)",
    )
    add(
        "--raw-dtype",
        choices=ITEM_BYTES,
        metavar="DTYPE",
        help="the dtype of .npz arrays that NumPy wrote without one, such as bfloat16",
    )
    add(
        "--no-limits",
        action="store_true",
        help="read an .npz or Orbax source that asks for far more memory than its size",
    )
    add("--hex", action="store_true", help="in the text form, write every array as hexadecimal")
    add("--strict", action="store_true", help="fail, and write nothing, if anything would be lost")
    add("-f", "--force", action="store_true", help="replace the destination if it exists")
    add("--json", action="store_true", help="print the report as JSON")


def _level(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 22):
        raise argparse.ArgumentTypeError(f"{text!r} is not a level from 1 to 22")
    return int(text)


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmg]i?|)b?", text.lower())
    size = int(float(match[1]) * _UNITS[match[2]]) if match else 0
    if size < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")
    return size


def run(args: argparse.Namespace) -> int:
    from rich.filesize import decimal

    from .._convert.convert import ConvertOptions, convert
    from .._convert.runs import convert_run
    from .._format.encodings import FAST
    from .._storage.locate import locate, locate_saved

    options = ConvertOptions(
        source_format=args.source_format,
        target_format=args.target_format,
        level=args.level or (FAST if args.compress else None),
        select=args.select,
        dtype=args.dtype,
        skip=args.skip,
        nest=args.nest,
        raw_dtype=args.raw_dtype,
        shard_bytes=args.shard_size,
        hex_only=args.hex,
        is_limited=not args.no_limits,
        strict=args.strict,
        force=args.force,
    )
    source = locate_saved(args.source, in_full=not args.select)
    destination = locate(args.destination)
    run_report = convert_run(source, destination, options)
    report = run_report or convert(source, destination, options)
    if args.json:
        losses = [{"what": loss.what, "where": loss.where} for loss in report.losses]
        print(json.dumps(report._asdict() | {"losses": losses}, indent=2))
        return 0
    written = one_line(urls.shown(args.destination))
    count = len(report.files)
    if run_report:
        written += f" with {count} step{'s' * (count != 1)}"
    elif count > 1:
        written += f" and {count - 1} beside it"
    # Standard output stays free, to be the destination.
    print(
        f"Wrote {written} ({report.source_format} to"
        f" {report.target_format}): {report.arrays:,} array{'s' * (report.arrays != 1)},"
        f" {decimal(report.array_bytes)}.",
        file=sys.stderr,
    )
    if report.losses:
        print(f"Not carried over:{bullets(map(str, report.losses))}", file=sys.stderr)
    return 0
