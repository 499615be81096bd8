"""The folders of files that releases wrote."""

import hashlib
from pathlib import Path

ROOT = Path(__file__).parents[1] / "frozen"


def digest_of(folder):
    """Of the names and the bytes of all its files."""
    names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    whole = b"".join(name.encode() + (folder / name).read_bytes() for name in names)
    return hashlib.sha256(whole).hexdigest()
