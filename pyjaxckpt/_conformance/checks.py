"""Which tests an implementation owes, and whether it passes each."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from .._errors import FormatError
from .._runtime.display import one_line
from .._storage.local import LocalPlace
from . import adapter, meaning, objects
from .process import AdapterError
from .suite import FEATURES, TEXT, Case, Suite

Ask = Callable[[dict[str, Any]], dict[str, Any]]


class Claims(msgspec.Struct):
    name: str
    read: list[str] | None
    write: list[str] | None


def greet(ask: Ask) -> Claims:
    try:
        claims = msgspec.convert(ask({"op": "hello"}), Claims)
    except msgspec.ValidationError as error:
        raise AdapterError(f"the answer to hello needs name, read and write: {error}.") from None
    if claims.read is None and claims.write is None:
        raise AdapterError("the adapter neither reads nor writes. Declare [] for the core.")
    for declared, known in ((claims.read, (*FEATURES, TEXT)), (claims.write, FEATURES)):
        unknown = sorted(set(declared or ()) - set(known))
        if unknown:
            raise AdapterError(f"'{unknown[0]}' is not one of the features {', '.join(known)}.")
    return claims


class Check(NamedTuple):
    level: Literal["read", "write", "load"]
    case: Case

    @property
    def id(self) -> str:
        return f"{self.level}/{self.case.id}"


def checks_for(suite: Suite, claims: Claims) -> Iterator[Check]:
    if claims.read is not None:
        for case in suite.cases:
            if TEXT in claims.read or TEXT not in case.features:
                yield Check("read", case)
    if claims.write is not None:
        valid = [case for case in suite.cases if case.expected]
        yield from (Check("write", case) for case in valid)
        for case in valid:
            if case.id in objects.USES and set(case.value_features) <= set(claims.write):
                yield Check("load", case)


def problem(check: Check, claims: Claims, ask: Ask, scratch: Path) -> str | None:
    """Runs one test. Returns why it failed, if it did."""
    try:
        if check.level == "read":
            return _read(check.case, claims.read or [], ask, scratch)
        path = scratch / f"{check.id}.jaxckpt"
        path.parent.mkdir(parents=True, exist_ok=True)
        found = _write(check.case, claims.write or [], ask, path)
        return found or (objects.problem(check.case.id, path) if check.level == "load" else None)
    except AdapterError as error:
        return str(error)


def _read(case: Case, declared: list[str], ask: Ask, scratch: Path) -> str | None:
    reply = ask({"op": "read", "path": str(case.input(scratch))})
    missing = [feature for feature in case.features if feature not in declared]
    if case.error:
        return _refusal(reply, sorted({case.error, "feature"}) if missing else [case.error], "")
    if missing:
        return _refusal(reply, ["feature"], f", as {missing[0]} is not declared")
    if "value" not in reply or "error" in reply:
        return f"expected a value, and got {_described(reply)}"
    return meaning.difference(case.value(), reply["value"])


def _write(case: Case, declared: list[str], ask: Ask, path: Path) -> str | None:
    value = case.value()
    for array in value["arrays"]:
        del array["path"]  # for the writer to work out
    reply = ask({"op": "write", "value": value, "path": str(path)})
    missing = [feature for feature in case.value_features if feature not in declared]
    if missing:
        found = _refusal(reply, ["feature"], f", as {missing[0]} is not declared")
        return found or ("it refused, and left a file behind" if path.exists() else None)
    if reply.get("ok") is not True or "error" in reply:
        return f"expected ok, and got {_described(reply)}"
    try:
        written, features = adapter.read(LocalPlace(str(path)))
    except FormatError as error:
        return f"the file is invalid ({error.code}): {str(error).removeprefix(f'{path}: ')}"
    except OSError as error:
        return f"it answered ok, and the file cannot be read: {error.strerror}"
    undeclared = [feature for feature in features if feature not in declared]
    if undeclared:
        return f"the file lists {undeclared[0]}, which the writer does not declare"
    # A writer may name itself in `libraries`.
    return meaning.difference(case.value() | {"libraries": {}}, written | {"libraries": {}})


def _refusal(reply: dict[str, Any], codes: list[str], reason: str) -> str | None:
    if reply.get("error") in codes and "value" not in reply:
        return None
    return f"expected the error {' or '.join(codes)}{reason}, and got {_described(reply)}"


def _described(reply: dict[str, Any]) -> str:
    if "value" in reply:
        return "both a value and an error" if "error" in reply else "a value"
    if "error" in reply:
        message = f" ({one_line(str(reply['message']), 300)})" if "message" in reply else ""
        return f"the error {one_line(str(reply['error']), 40)}{message}"
    return one_line(json.dumps(reply), 100)
