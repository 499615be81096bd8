"""How the laws call pyjaxckpt, and how far they search."""

import contextlib
import io
import os

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

SEED = int(os.environ.get("LAW_SEED", "0"))
TRUST = ["law_classes"]


def load(path, **options):
    return ckpt.load(path, trust=TRUST, **options)


def load_into(path, like, **options):
    return ckpt.load_into(path, like, trust=TRUST, **options)


def command(*words, status=0):
    """Run the command line in this process, and check its exit status."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        got = main([str(word) for word in words])
    assert got == status, f"{words[0]} gave status {got}: {printed.getvalue()}"
