"""The keys of an item that is not on this machine, fetched through our own storage layer.

TensorStore has drivers for only some stores, and they would not see `storage_options`. So it is
handed bytes in memory, both to decode the index of its database and to decode arrays.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import tensorstore

from ..._runtime.threads import ordered_map
from ..._storage.base import Place

MANIFEST = "manifest.ocdbt"


def in_memory(values: dict[str, bytes]) -> Any:
    store = tensorstore.KvStore.open("memory://").result()
    for key, value in values.items():
        store.write(key, value).result()
    return store


def check_is_inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("its name leads out of the checkpoint")
    return path


class Files:
    """Each key is a file."""

    def __init__(self, folder: Place) -> None:
        self._folder = folder

    def get(self, key: str) -> bytes | None:
        try:
            return self._read(key, 0, None)
        except FileNotFoundError:
            return None

    def _read(self, path: str, offset: int, size: int | None) -> bytes:
        with closing(self._folder.child(check_is_inside(path)).open()) as source:
            size = source.size if size is None else size
            if offset + size > source.size:
                raise ValueError(f"the file {path} is cut off")
            return bytes(source.read(offset, size))

    def get_all(self, keys: list[str]) -> dict[str, bytes]:
        workers = self._folder.tuning.workers
        values = ordered_map(self.get, keys, workers, workers)
        return {key: value for key, value in zip(keys, list(values)) if value is not None}


class Database(Files):
    """TensorStore's OCDBT: a tree of keys, whose values lie in it or in a few large files."""

    def __init__(self, folder: Place) -> None:
        super().__init__(folder)
        manifest = _dump({MANIFEST: self._read(MANIFEST, 0, None)})
        latest = [version["root"].get("location") for version in manifest["versions"][-1:]]
        self._values = dict(self._entries([(b"", root) for root in latest if root]))

    def _entries(self, nodes: list[tuple[bytes, str]]) -> Iterator[tuple[str, bytes | str]]:
        seen = set()
        for prefix, location in nodes:
            if location in seen:
                raise ValueError("its index has a loop")
            seen.add(location)
            data = self._at(location)
            kind, base, file, _, size = location.split(":")
            node = _dump({base + file: data}, f"{kind}:{base}:{file}:0:{size}")
            for entry in node["entries"]:
                if node["height"]:
                    nodes.append((prefix + entry["subtree_common_prefix"], entry["location"]))
                else:
                    key = (prefix + entry["key"]).decode(errors="replace")
                    yield key, entry.get("inline_value", entry.get("indirect_value"))

    def _at(self, location: str) -> bytes:
        _, base, file, offset, size = location.split(":")
        try:
            return self._read(base + file, int(offset), int(size))
        except FileNotFoundError:
            raise ValueError(f"the file {base}{file} is missing") from None

    def get(self, key: str) -> bytes | None:
        value = self._values.get(key)
        return self._at(value) if isinstance(value, str) else value


def _dump(files: dict[str, bytes], node: str | None = None) -> Any:
    return tensorstore.ocdbt.dump(in_memory(files), node).result()
