"""The JSON Schemas (2020-12), made from the typed model.

`python -m pyjaxckpt._format.schema schema` writes the published copies.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import jsonschema
import msgspec

from .._errors import FormatError
from .._runtime.display import one_line
from .._runtime.gc_pause import deferred_collection
from . import strict_json
from .features import GRAPH_FEATURES
from .graph import nodes
from .manifest import Manifest
from .text_records import TextForm

Schema = dict[str, Any]


def manifest_schema() -> Schema:
    schema = _document(Manifest, "The manifest of a jaxckpt checkpoint, format 1")
    # A graph that lists an unknown feature may be any JSON.
    known = {"properties": {"graph": {"items": {"enum": list(GRAPH_FEATURES)}}}}
    return schema | {
        "if": {"properties": {"features": known}},
        "then": {"properties": {"graph": _reference("Graph")}},
    }


def text_schema() -> Schema:
    schema = _document(TextForm, "The text form of a jaxckpt checkpoint, format 1")
    schema["$defs"]["TextArray"]["oneOf"] = [{"required": ["hex"]}, {"required": ["values"]}]
    return schema


FILES = {"manifest.schema.json": manifest_schema, "text.schema.json": text_schema}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _document(model: type, title: str) -> Schema:
    _, components = msgspec.json.schema_components([model, nodes.Graph])
    # The published schemas call a region by the format's own word.
    components = json.loads(json.dumps(components).replace('Region"', 'Box"'))
    definitions = {name: _tidy(schema) for name, schema in sorted(components.items())}
    # One schema for all forms of a value: each keyword applies only to its own JSON type.
    definitions["Value"] = {
        **msgspec.json.schema(nodes.SafeInteger),
        **definitions.pop("Ref"),
        "type": ["null", "boolean", "integer", "string", "object"],
        "minProperties": 1,
        "maxProperties": 1,
    }
    definitions["Node"] = {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": _tags(nodes.KINDS)}},
        **_dispatch(nodes.KINDS),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": title,
        "description": "SPEC.md gives the meaning, and the rules that a schema cannot express.",
        **definitions.pop(model.__name__),
        "$defs": definitions,
    }


def _tidy(schema: Schema) -> Schema:
    if "discriminator" in schema:
        return _reference("Node")
    if _reference("Ref") in schema.get("anyOf", ()):
        return _reference("Value")
    tidy: Schema = {}
    for keyword, value in sorted(schema.items()):  # so that msgspec's own order cannot matter
        if keyword == "properties":
            tidy[keyword] = {name: _tidy(member) for name, member in value.items()}
        elif keyword in ("anyOf", "prefixItems"):
            tidy[keyword] = list(map(_tidy, value))
        elif isinstance(value, dict) and keyword != "default":
            tidy[keyword] = _tidy(value)
        # Many defaults only stand for "absent", and the docstrings are about Python.
        elif keyword not in ("default", "title", "description") and value != []:
            tidy[keyword] = value
    return tidy


def _tags(kinds: tuple[Any, ...]) -> list[str]:
    return [kind.__struct_config__.tag for kind in kinds]


def _dispatch(kinds: tuple[Any, ...]) -> Schema:
    """Finds a node's kind by halving, where `oneOf` would try it against every kind."""
    if len(kinds) == 1:
        return _reference(kinds[0].__name__)
    first = kinds[: len(kinds) // 2]
    second = kinds[len(kinds) // 2 :]
    return {
        "if": {"properties": {"kind": {"enum": _tags(first)}}},
        "then": _dispatch(first),
        "else": _dispatch(second),
    }


def _inline(schema: Any, definitions: Schema, within: tuple[str, ...] = ()) -> Any:
    """The same schema with only its recursive references, which jsonschema is slow to follow."""
    if isinstance(schema, list):
        return [_inline(item, definitions, within) for item in schema]
    if not isinstance(schema, dict):
        return schema
    name = schema.get("$ref", "").rpartition("/")[2]
    if name and name not in within:
        return _inline(definitions[name], definitions, (*within, name))
    return {key: _inline(value, definitions, within) for key, value in schema.items()}


@functools.cache
def _manifest_validator() -> jsonschema.Draft202012Validator:
    schema = manifest_schema()
    return jsonschema.Draft202012Validator(_inline(schema, schema["$defs"]))


def check_manifest(data: bytes) -> None:
    with deferred_collection():
        plain = strict_json.parse(data, "the manifest")
    error = next(_manifest_validator().iter_errors(plain), None)
    if error:
        problem = f"{one_line(error.message, 200)} at {one_line(error.json_path, 200)}"
        raise FormatError(f"the manifest does not follow the schema: {problem}.", "schema")


def write_files(directory: Path) -> None:
    for name, make in FILES.items():
        (directory / name).write_bytes(json.dumps(make(), indent=2).encode() + b"\n")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
