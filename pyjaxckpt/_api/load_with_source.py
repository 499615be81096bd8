"""`load_with_source`."""

import shlex
from typing import Any, Unpack

from .._errors import UntrustedError
from .._format.graph.source import Source
from .._io import checkpoint
from .._io.document import CheckpointDocument
from .._objects.trust.grants import entries_of
from .._runtime.display import one_line
from .._source.namespaces import namespace_for
from .._storage.locate import Location, locate_saved
from .._weights.lazy_array import Handle
from .keywords import LoadKeywords
from .load import load

_FEWEST_DIGITS = 32


def load_with_source(
    path: Location, digest: str | None = None, **load_options: Unpack[LoadKeywords]
) -> Any:
    """Run the source that a file carries, and load its tree with the classes that this defines.

    The source is Python, and can do all that a script can. So read it first, with
    `pyjaxckpt source FILE`, or take the digest from an author whom you trust. Its modules stay
    apart from your own, even if they have the same names.

    Args:
        path: A file that was saved with `source=True`, as for `load`.
        digest: The SHA-256 of the source, or at least its first 32 hexadecimal digits. A file that
            needs no code of its author's has no source, and takes None.
        **load_options: The keyword arguments of `load`.

    Returns:
        The tree. Saving it stores its source again.

    Raises:
        UntrustedError: `digest` is not that of the source, which is the error's `digest`. Nothing
            has been run.

    Examples:
        >>> import pathlib, sys, pyjaxckpt as ckpt
        >>> _ = pathlib.Path("paper.py").write_text("def double(x):\\n    return 2 * x\\n")
        >>> sys.path.insert(0, "."); import paper
        >>> ckpt.save("paper.jaxckpt", paper.double, source=True)
        >>> digest = ckpt.info("paper.jaxckpt").source.digest
        >>> ckpt.load_with_source("paper.jaxckpt", digest)(4)
        8
    """
    unknown = load_options.keys() - LoadKeywords.__annotations__.keys()
    if unknown:
        raise TypeError(f"load_with_source got an unexpected keyword argument {min(unknown)!r}")
    place = locate_saved(path, load_options.get("storage_options"))
    # One open file serves both steps, so the source that is checked is the one that is used.
    with checkpoint.prefix_errors_with(place):
        opened = checkpoint.open_one_version(place)
    opened.hold_parts()
    handle = Handle(CheckpointDocument(opened))
    with handle.reading() as document:
        source = document.graph.source or None
        _check_digest(source, digest, place.name)
        if source:
            trust = entries_of(load_options.get("trust", ()))
            namespace = namespace_for(source, trust)
            load_options["trust"] = [*trust, namespace.package]
            load_options["rename"] = {**namespace.renames, **(load_options.get("rename") or {})}
    return load(handle, **load_options)  # type: ignore[arg-type]


def _check_digest(source: Source | None, given: str | None, name: str) -> None:
    if given is not None and not isinstance(given, str):
        raise TypeError(f"digest is a string of hexadecimal digits, not {given!r}")
    if source is None:
        if given is not None:
            raise UntrustedError("it has no source, so it is not the file that this digest is of.")
        return
    actual = source.digest
    digits = (given or "").strip().lower()
    if len(digits) >= _FEWEST_DIGITS and actual.startswith(digits):
        return
    if given is None:
        problem = "load_with_source runs its source only if it is given the digest"
    elif actual.startswith(digits):
        problem = f"the digest needs at least {_FEWEST_DIGITS} digits"
    else:
        problem = "its source is not the one that this digest is of"
    raise UntrustedError(
        f"{problem}. Nothing has been run. Read the source with:\n"
        f"    pyjaxckpt source {one_line(shlex.quote(name))}\n"
        f"If you would run that as a script, pass digest={actual!r}.",
        digest=actual,
    )
