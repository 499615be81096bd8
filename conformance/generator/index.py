"""Gather the cases into files and an index."""

import json

from . import (
    arrays,
    attachments,
    behaviour,
    container,
    extended,
    frames,
    functions,
    graph,
    hints,
    json_syntax,
    libraries,
    limits,
    measures,
    members,
    nulls,
    objects,
    paths,
    programs,
    source,
    spellings,
    stages,
    steps,
    storage,
    text,
    walk_order,
)
from .cases import CODES, RULES, Case
from .values import Json

_SECTIONS = (
    container,
    arrays,
    storage,
    graph,
    objects,
    paths,
    functions,
    limits,
    libraries,
    text,
    extended,
    programs,
    members,
    source,
    behaviour,
    json_syntax,
    spellings,
    nulls,
    walk_order,
    steps,
    measures,
    frames,
    stages,
    hints,
    attachments,
)


def generate() -> dict[str, bytes]:
    """Every file of conformance/cases, by its relative path."""
    cases = [case for section in _SECTIONS for case in section.cases()]
    files = {".gitattributes": b"* binary\nindex.json diff\n"}
    entries: dict[str, Json] = {}
    for case in sorted(cases, key=lambda case: not case.is_valid):
        if case.id in entries:
            raise ValueError(f"two cases have the id {case.id}")
        entry = entries[case.id] = _entry(case)
        content = case.file.content()
        if isinstance(content, bytes):
            files[entry["file"]] = content
        else:
            files |= {f"{case.id}{case.file.suffix}/{name}": data for name, data in content.items()}
        if case.is_valid or case.file.has_readable_arrays:
            files[f"{case.id}.json"] = case.file.expected() + b"\n"
    rules = json.dumps(RULES, indent=1)
    lines = ",\n".join(map(json.dumps, entries.values()))
    files["index.json"] = f'{{"format": 1,\n"rules": {rules},\n"cases": [\n{lines}\n]}}\n'.encode()
    return files


def _entry(case: Case) -> Json:
    file = case.file
    entry = {"id": case.id, "rules": case.rules, "features": file.features}
    entry["file"] = case.id + file.suffix + file.entry
    if case.is_valid:
        optional = {"expected": f"{case.id}.json", "value_features": file.value_features}
    else:
        optional = {"error": CODES[case.rules[0]], "full_check": file.needs_a_full_check}
        optional["expected_arrays"] = file.has_readable_arrays and f"{case.id}.json"
    optional |= {"expand": file.expand, "large": file.is_large}
    return entry | {member: value for member, value in optional.items() if value}
