"""Which tests an implementation owes, and whether it passes each."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from .._errors import FormatError
from .._format import encodings, schema
from .._format.features import STORAGE_FEATURES
from .._io import checkpoint, text_form
from .._runtime.display import one_line
from .._storage.local import LocalPlace
from . import adapter, bulk, meaning, models, objects
from .process import AdapterError
from .suite import FEATURES, TEXT, TEXT_FEATURES, Case, Suite, cases_directory

Ask = Callable[[dict[str, Any]], dict[str, Any]]


# What goes wrong with a file that was written well. At the level `arrays`, no more is refused.
_DAMAGE = frozenset(("C1", "C2", "C3", "C4", "C5", "C7", "F1", "A12", "D1", "D2", "D3"))
_ENCODINGS = frozenset(("zstd", "planes"))


class Claims(msgspec.Struct):
    name: str
    read: list[str] | None = None
    write: list[str] | None = None
    read_arrays: list[str] | None = None
    build: list[str] | None = None


def greet(ask: Ask) -> Claims:
    try:
        claims = msgspec.convert(ask({"op": "hello"}), Claims)
    except msgspec.ValidationError as error:
        message = f"the answer to hello needs a name, and a list for each level: {error}."
        raise AdapterError(message) from None
    if claims == Claims(claims.name):
        raise AdapterError("the adapter neither reads nor writes. Declare [] for the core.")
    return claims


def unknown_claims(claims: Claims) -> list[str]:
    """Return what is declared and has no cases, as when the adapter is newer than the suite."""
    known_by_level = (
        (claims.read, (*FEATURES, TEXT, TEXT_FEATURES)),
        (claims.write, FEATURES),
        (claims.read_arrays, STORAGE_FEATURES),
        (claims.build, models.MODELS),
    )
    return sorted(
        {name for names, known in known_by_level for name in names or () if name not in known}
    )


class Check(NamedTuple):
    level: Literal["arrays", "read", "write", "load", "build"]
    case: Case

    @property
    def id(self) -> str:
        return f"{self.level}/{self.case.id}"

    @property
    def needs_libraries(self) -> bool:
        return self.level in ("load", "build")

    @property
    def features(self) -> list[str]:
        """What an adapter must declare at this level to be asked for the case's own answer."""
        if self.level == "arrays":
            return [feature for feature in self.case.features if feature in STORAGE_FEATURES]
        return self.case.features if self.level == "read" else self.case.value_features

    def undeclared(self, claims: Claims) -> list[str]:
        declared = {"arrays": claims.read_arrays, "read": claims.read}.get(self.level, claims.write)
        return [feature for feature in self.features if feature not in (declared or ())]

    def is_owed(self, claims: Claims) -> bool:
        """Nothing is asked about a feature that is not declared, except to refuse it by its name.

        That is a rule of the core (F1 and F2), and a valid file is sure to list the name.
        """
        lists_its_features = self.level in ("arrays", "read") and TEXT not in self.case.features
        return not self.undeclared(claims) or (lists_its_features and not self.case.error)


def checks_for(suite: Suite, claims: Claims) -> Iterator[Check]:
    return (check for check in _of_its_levels(suite, claims) if check.is_owed(claims))


def _of_its_levels(suite: Suite, claims: Claims) -> Iterator[Check]:
    in_bulk = list(bulk.cases())
    to_read = [*suite.cases, *(case for case in in_bulk if case.is_for_readers)]
    if claims.read_arrays is not None:
        yield from (Check("arrays", c) for c in to_read if _is_about_arrays(c, claims.read_arrays))
    if claims.read is not None:
        yield from (Check("read", case) for case in to_read)
    if claims.write is not None:
        valid = [case for case in suite.cases if case.expected]
        yield from (Check("write", case) for case in valid)
        compresses = not _ENCODINGS.isdisjoint(claims.write)
        yield from (Check("write", c) for c in in_bulk if compresses or not c.is_about_compression)
        yield from (Check("load", case) for case in valid if case.id in objects.USES)
    yield from (Check("build", c) for c in models.cases() if c.model in (claims.build or ()))


def _is_about_arrays(case: Case, declared: list[str]) -> bool:
    if TEXT in case.features or case.full_check:
        return False
    if case.file and "parts" not in declared and (cases_directory() / case.file).is_dir():
        return False
    return not case.error or bool(case.expected_arrays) or case.rules[0] in _DAMAGE


def problem(check: Check, claims: Claims, ask: Ask, scratch: Path) -> str | None:
    """Runs one test. Returns why it failed, if it did."""
    case = check.case
    path = scratch / f"{check.id}.jaxckpt"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if check.level in ("arrays", "read"):
            return _read(check, claims, ask, scratch)
        if isinstance(case, models.ModelCase):
            return _build(case, ask, path)
        found = _write(check, claims, ask, path)
        return found or (objects.problem(case.id, path) if check.level == "load" else None)
    except AdapterError as error:
        return str(error)


def _input(check: Check, declared: list[str], scratch: Path) -> Path:
    if not isinstance(check.case, bulk.BulkCase):
        return check.case.input(scratch)
    path = scratch / f"{check.id}.jaxckpt"
    level = encodings.FAST if _ENCODINGS.issubset(declared) else None
    text_form.from_text(json.dumps(check.case.value()).encode(), LocalPlace(str(path)), level)
    return path


def _read(check: Check, claims: Claims, ask: Ask, scratch: Path) -> str | None:
    case = check.case
    missing = check.undeclared(claims)
    only_arrays = check.level == "arrays"
    op, member = ("read_arrays", "arrays") if only_arrays else ("read", "value")
    reply = ask({"op": op, "path": str(_input(check, getattr(claims, op), scratch))})
    if case.error and not (only_arrays and case.expected_arrays):
        return _refusal(reply, case.error, "")
    if missing:
        return _refusal(reply, "feature", f", as {missing[0]} is not declared")
    if member not in reply or "error" in reply:
        return f"expected {'arrays' if only_arrays else 'a value'}, and got {_described(reply)}"
    if only_arrays:
        return meaning.array_difference(case.value()["arrays"], reply["arrays"])
    return meaning.difference(case.value(), reply["value"])


def _write(check: Check, claims: Claims, ask: Ask, path: Path) -> str | None:
    value = check.case.value()
    # Paths are for the writer to work out.
    arrays = [{name: a[name] for name in a if name != "path"} for a in value["arrays"]]
    reply = ask({"op": "write", "value": value | {"arrays": arrays}, "path": str(path)})
    try:
        written, features = _written(reply, path)
    except _NotWritten as error:
        return str(error)
    undeclared = [feature for feature in features if feature not in (claims.write or ())]
    if undeclared:
        return f"the file lists {undeclared[0]}, which the writer does not declare"
    # A writer may name itself in `libraries`.
    return meaning.difference(value | {"libraries": {}}, written | {"libraries": {}})


def _build(case: models.ModelCase, ask: Ask, path: Path) -> str | None:
    try:
        _written(ask(case.request(path)), path)
    except _NotWritten as error:
        return str(error)
    return models.problem(case, path)


class _NotWritten(Exception):
    """The adapter left no valid file."""


def _written(reply: dict[str, Any], path: Path) -> tuple[Any, list[str]]:
    if reply.get("ok") is not True or "error" in reply:
        raise _NotWritten(f"expected ok, and got {_described(reply)}")
    place = LocalPlace(str(path))
    try:
        written = adapter.read(place)
        checkpoint.read(place, lambda opened: schema.check_manifest(opened.manifest_bytes))
        return written
    except FormatError as error:
        fault = str(error).removeprefix(f"{path}: ")
        raise _NotWritten(f"the file is invalid ({error.code}): {fault}") from None
    except OSError as error:
        raise _NotWritten(
            f"it answered ok, and the file cannot be read: {error.strerror}"
        ) from None


def _refusal(reply: dict[str, Any], code: str, reason: str) -> str | None:
    if reply.get("error") == code and "value" not in reply and "arrays" not in reply:
        return None
    return f"expected the error {code}{reason}, and got {_described(reply)}"


def _described(reply: dict[str, Any]) -> str:
    if "value" in reply or "arrays" in reply:
        return "both a value and an error" if "error" in reply else "a value"
    if "error" in reply:
        message = f" ({one_line(str(reply['message']), 300)})" if "message" in reply else ""
        return f"the error {one_line(str(reply['error']), 40)}{message}"
    return one_line(json.dumps(reply), 100)
