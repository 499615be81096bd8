"""`pyjaxckpt manifest`."""

import argparse
import json
import re
import sys

import msgspec

from .._io.checkpoint import read
from .output import FINE
from .places import one_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt manifest model.jaxckpt | jq .metadata
  pyjaxckpt manifest model.jaxckpt | jq -r '.arrays[] | "\\(.path) \\(.dtype) \\(.shape)"'
"""
    parser.add_argument("path", help="a checkpoint, or its URL")
    parser.add_argument("--json", action="store_true", help="accepted; the output is always JSON")


def run(args: argparse.Namespace) -> int:
    data = read(one_checkpoint(args.path), lambda checkpoint: checkpoint.manifest_bytes)
    text = msgspec.json.format(data, indent=2 if sys.stdout.isatty() else -1).decode()
    # Such characters can only be inside strings, where an escape means the same.
    print(re.sub(r"[^\n -~]+", lambda found: json.dumps(found[0])[1:-1], text))
    return FINE
