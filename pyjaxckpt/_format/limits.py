"""SPEC.md, "Limits"."""

from .._errors import FormatError

SAFE_INTEGER = 2**53 - 1
MANIFEST_BYTES = 256 << 20
NESTING = 64  # of metadata, of an expression, and of the jaxprs inside a jaxpr
RANK = 32
DERIVATIONS = 64  # of one class from another
LARGEST_BLOCK_BYTES = 64 << 20
NODES = 1 << 22
DEPTH = 1000
UNFOLDED_VALUES = 1 << 25
UNFOLDED_KEYS = 1 << 22
INTEGER_DIGITS = 1 << 18  # hexadecimal
PROGRAMS = 1 << 10
SOURCE_CHARACTERS = 1 << 21
SOURCE_ITEMS = 1 << 12  # its modules, and its values
MODULE_NAME = 200
FREE_DECODED_BYTES = 256 << 20
DECODED_RATIO = 256


def exceeded(what: str, limit: int) -> FormatError:
    return FormatError(f"{what} is past the format's limit of {limit:,}.", "limit")
