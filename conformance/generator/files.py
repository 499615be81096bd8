"""A checkpoint under construction: laid out by the rules, and then open to one change."""

import copy
import json
import struct
from collections.abc import Callable, Sequence
from typing import Any, Self

import xxhash

from .blocks import raw, shard
from .values import Json, text_form

PREAMBLE = b"\x89JAXCKPT\r\n\x1a\n\1\0\0\0"
PART_PREAMBLE = b"\x89JAXPART\r\n\x1a\n\1\0\0\0"
PART_ID = "0123456789abcdef" * 2
MANIFEST = "manifest.jaxckpt"
DROP = object()

_STORAGE = {"zstd", "planes", "shards", "parts"}
_FEATURES = {
    **dict.fromkeys(("namedtuple", "object", "enum", "pytree", "custom"), "objects"),
    **{"codec": "codecs", "lambda": "functions", "closure": "functions"},
}
_EXTENDED_MEMBERS = {
    "object": ("same_as", "overrides", "setstate", "state", "places", "subclass"),
    "lambda": ("shared",),
    "closure": ("globals",),
}
_EXTENDED_CODECS = (
    *("pattern", "logger", "attrgetter", "method_getter", "lru_cache", "jaxtyped", "nnx_jit"),
    *("weak", "float0", "masked_array", "array_subclass", "recipe", "pandas"),
    *("subscripted_class", "lifted_class"),
)
_LATER_CODECS = {"jaxpr": "jaxprs", "linear_map": "jaxprs", "exported": "exported"}
_LATER_CODECS |= dict.fromkeys(_EXTENDED_CODECS, "extended_codecs")
_BEHAVIOUR_CODECS = (
    *("reduction", "iterator", "member", "module", "partial_subclass", "array_annotation"),
    *("made_subclass", "jaxpr_with_contexts"),
)
_LATER_CODECS |= dict.fromkeys(_BEHAVIOUR_CODECS, "extended_behaviour")
_GRAPH = {*_FEATURES.values(), *_LATER_CODECS.values(), "extended_objects", "programs", "source"}


def _features_of(node: Json) -> set[str]:
    kind = str(node.get("kind"))
    used = {_FEATURES[kind]} if kind in _FEATURES else set()
    if any(node.get(member, []) != [] for member in _EXTENDED_MEMBERS.get(kind, ())):
        used.add("extended_objects")
    if kind == "codec" and node.get("codec") in _LATER_CODECS:
        used.add(_LATER_CODECS[node["codec"]])
    return used


def _features_in(nodes: list[Json], names: Any) -> set[str]:
    used = {each for node in nodes for each in _features_of(node)}
    return used | {"objects"} if names else used


def part_name(number: Any) -> str:
    return f"{PART_ID}-{number}"


def compact(value: Any, **options: Any) -> bytes:
    return json.dumps(value, **{"separators": (",", ":"), "ensure_ascii": False} | options).encode()


def put(document: Any, where: str, value: Any) -> None:
    """Set the member at a dotted path, or take it out if `value` is DROP."""
    *outer, last = [int(step) if step.isdigit() else step for step in where.split(".")]
    for step in outer:
        document = document[step]
    if value is DROP:
        del document[last]
    else:
        document[last] = value


class File:
    """`value` is the case's definition, and so what a reader must find. The rest is its bytes.

    `place` gives the offset of each blob from the offset that the rules give it.
    """

    def __init__(
        self,
        root: Any = None,
        *,
        parts: int = 0,
        backwards: bool = False,
        place: Callable[[int], int] = lambda offset: offset,
        programs: Sequence[Json] = (),
        source: Json | None = None,
        **members: Any,
    ) -> None:
        self.value, arrays = text_form(root, **members)
        if programs:
            self.value["graph"]["programs"] = json.loads(compact(programs))
        if source:
            self.value["graph"]["source"] = source
        self.bodies = {n: bytearray(PART_PREAMBLE) for n in range(parts)}
        self.bodies[-1] = bytearray(PREAMBLE)
        records = []
        for array in arrays:
            data = bytes.fromhex(array["hex"]) if array.shards is None else b""
            shards = copy.deepcopy(array.shards or ([shard(raw(data))] if data else []))
            records.append({k: v for k, v in array.items() if k != "hex"} | {"shards": shards})
        shards = [each for record in records for each in record["shards"]]
        for each in shards[::-1] if backwards else shards:
            body = self.bodies[each.get("part", -1) if parts else -1]
            each["offset"] = offset = place(len(body) + -len(body) % 64)
            blob = b"".join(block.pop("data") for block in each["blocks"])
            body += bytes(max(0, offset - len(body)))
            body[offset : offset + len(blob)] = blob
        storage = {block.get("encoding", "raw") for each in shards for block in each["blocks"]}
        storage |= {"shards" for record in records if len(record["shards"]) > 1}
        storage = sorted((storage | {"parts"} if parts else storage) & _STORAGE)
        used = _features_in(self.value["graph"]["nodes"], self.value.get("names"))
        for result in (program["result"] for program in programs):
            used |= {"programs", *_features_in(result.get("nodes", []), result.get("names"))}
        for program in programs:
            slots = [*program.get("inputs", ()), *program.get("outputs", ())]
            if program.get("checks") or any(slot.get("weak") for slot in slots):
                used.add("extended_behaviour")
        self.value_features = sorted(used | {"source"} if source else used)
        self.features = storage + self.value_features
        listed = {"storage": storage, "graph": self.value_features}
        self.manifest: Any = copy.deepcopy(self.value) | {"arrays": copy.deepcopy(records)}
        del self.manifest["jaxckpt"]
        self.manifest["features"] = {which: names for which, names in listed.items() if names}
        if parts:
            sizes = [len(self.bodies[n]) for n in range(parts)]
            self.manifest["parts"] = {"id": PART_ID, "sizes": sizes}
        self.is_directory = bool(parts)
        self.suffix = ".jaxckpt"
        self.expand: dict[str, tuple[str, int]] = {}
        self.is_large = False
        self.entry = ""
        self.needs_a_full_check = False
        self.has_readable_arrays = False
        self._spell: Callable[[Any], bytes] = compact
        self._edits: list[tuple[bytes, bytes]] = []
        self._after: Callable[[Any], Any] = lambda content: content

    def set(self, where: str, value: Any) -> Self:
        put(self.manifest, where, value)
        return self

    def listing(self, **lists: list[str]) -> Self:
        self.manifest["features"] = lists
        known = _STORAGE | _GRAPH
        listed = {name for names in lists.values() for name in names} & known
        self.features = sorted({*self.features, *listed})
        return self

    def needing(self, *features: str) -> Self:
        """Only a reader with these features can be asked for the answer."""
        self.features = list(dict.fromkeys([*self.features, *features]))
        return self

    def spelt(self, spell: Callable[[Any], bytes]) -> Self:
        self._spell = spell
        return self

    def replace(self, old: bytes, new: bytes) -> Self:
        """Edit the manifest's text, before it is hashed."""
        self._edits.append((old, new))
        return self

    def body(self, start: int, new: bytes, part: int = -1) -> Self:
        """Overwrite or extend the bytes before the manifest, before anything is hashed."""
        self.bodies[part][start : start + len(new)] = new
        return self

    def then(self, change: Callable[[Any], Any]) -> Self:
        """Change the finished bytes, or the finished entries of a directory."""
        self._after = change
        return self

    def in_directory(self) -> Self:
        self.is_directory = True
        return self

    def opened_at(self, entry: str) -> Self:
        """The reader is given this entry of the directory, and not the directory."""
        self.entry = f"/{entry}"
        return self

    def for_a_full_check(self) -> Self:
        """A reader that only wants the arrays need not meet the fault."""
        self.needs_a_full_check = True
        return self

    def with_readable_arrays(self) -> Self:
        """The fault must not stop a reader that only wants the arrays."""
        self.has_readable_arrays = True
        return self

    def expanding(self, *pieces: tuple[str, int], large: bool = False) -> Self:
        """What the markers @1@, @2@ and so on stand for."""
        self.expand = {f"@{n}@": piece for n, piece in enumerate(pieces, 1)}
        self.is_large = large
        return self

    def as_text(self, text: Json | bytes) -> Self:
        """The input is this text form, and not a container."""
        self.suffix, self.features = ".text.json", ["text", *self.value_features]
        return self.then(lambda _: text if isinstance(text, bytes) else compact(text))

    def expected(self) -> bytes:
        """The value as a text form. An edit that only makes room for a marker belongs to it too."""
        text = compact(self.value)
        for old, new in self._edits:
            if any(marker.encode() in new for marker in self.expand):
                text = text.replace(old, new)
        return text

    def content(self) -> bytes | dict[str, bytes]:
        manifest = self._spell(self.manifest)
        for old, new in self._edits:
            if manifest.count(old) != 1:
                raise ValueError(f"{old!r} is not in {manifest!r} exactly once")
            manifest = manifest.replace(old, new)
        whole = manifest
        for marker, (text, times) in self.expand.items():
            if "#" in text:
                text, times = "".join(map(text.replace("#", "%d").__mod__, range(1, times + 1))), 1
            whole = whole.replace(marker.encode(), text.encode() * times)
        body, length = bytes(self.bodies[-1]), struct.pack("<Q", len(whole))
        checksum = xxhash.xxh3_64(body[:16])
        checksum.update(whole)
        checksum.update(length)
        data = body + manifest + length + struct.pack("<Q", checksum.intdigest()) + b"JAXCKEND"
        if not self.is_directory:
            return self._after(data)
        parts = {part_name(n): bytes(part) for n, part in self.bodies.items() if n >= 0}
        return self._after({MANIFEST: data, **parts})
