"""Choose a command, and turn what it raises into a message and an exit code."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .._errors import CheckpointError, CheckpointWarning, FormatError
from .._runtime.display import printable
from .._storage import urls
from .._version import __version__
from .output import FAILED, MISTAKE, UsageError, error_text

# Each module has `add_arguments(parser)` and `run(args) -> int`. The everyday ones come first.
_COMMANDS = {
    "show": (".show", "print the tree of a checkpoint, or the steps of a run"),
    "diff": (".diff", "compare the structure and the values of two checkpoints"),
    "verify": (".verify", "check every byte, and name each damaged array"),
    "convert": (".convert", "convert to or from another format, or make a file smaller"),
    "average": (".average", "write the mean of several checkpoints' arrays"),
    "source": (".source", "print, compare or write out the source that a checkpoint carries"),
    "run": (".run", "run a stored program on .npy or .npz files"),
    "stablehlo": (".stablehlo", "write a program's StableHLO and weights for another runtime"),
    "manifest": (".manifest", "print the manifest as JSON"),
    "conformance": (".conformance", "test an implementation of the format"),
}
_EPILOG = """examples:
  pyjaxckpt show model.jaxckpt
  pyjaxckpt show model.jaxckpt --html -o model.html
  pyjaxckpt verify runs/mnist
  pyjaxckpt diff before.jaxckpt after.jaxckpt
  pyjaxckpt convert model.jaxckpt model.safetensors
  pyjaxckpt run model.jaxckpt predict x.npy -o y.npy
  pyjaxckpt COMMAND --help

exit codes:
  0  fine
  1  damaged, different or failed
  2  a mistake in the command, such as a path that does not exist
"""
_MISTAKES = (
    UsageError,
    ImportError,
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports those signals


def run() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code = main(sys.argv[1:])
    if code == _PIPE_CLOSED:  # or Python would complain when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


def main(argv: Sequence[str]) -> int:
    try:
        args = _parser(argv).parse_args(argv)
        with warnings.catch_warnings():
            warnings.simplefilter("always", CheckpointWarning)
            warnings.showwarning = _show_warning
            code: int = args.run_command(args)
        sys.stdout.flush()
        return code
    except SystemExit as stop:  # from the parser
        if not isinstance(stop.code, int):
            raise
        return stop.code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except Exception as error:
        if not _is_expected(error):
            raise
        print(f"pyjaxckpt: {error_text(error)}", file=sys.stderr)
        return MISTAKE if _is_mistake(error) else FAILED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(urls.scrubbed(message))  # which may quote an argument


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="pyjaxckpt",
        description="Look inside, check, compare, convert and run checkpoints.",
        epilog=_EPILOG,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"pyjaxckpt {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (home, summary) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, formatter_class=layout
        )
        if name in argv[:1]:  # the others are never imported
            module = importlib.import_module(home, __package__)
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    return parser


def _is_expected(error: Exception) -> bool:
    """Whether an error is the user's or the system's. Any other is a bug of ours."""
    is_from_a_storage_client = type(error).__module__.partition(".")[0] in (
        *("aiohttp", "botocore", "fsspec", "gcsfs", "google", "huggingface_hub", "s3fs"),
    )
    known = (CheckpointError, OSError, MemoryError, *_MISTAKES)
    return isinstance(error, known) or is_from_a_storage_client


def _is_mistake(error: Exception) -> bool:
    if isinstance(error, CheckpointError) and not isinstance(error, FormatError):
        return error.code in ("path", "usage") or isinstance(error, _MISTAKES)
    return isinstance(error, _MISTAKES)


def _show_warning(message: Warning | str, *where: Any, **options: Any) -> None:
    print(f"pyjaxckpt: warning: {printable(str(message))}", file=sys.stderr)
