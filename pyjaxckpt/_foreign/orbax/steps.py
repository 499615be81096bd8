"""A directory that Orbax wrote: one tree, or a step of a run as a dictionary of its items."""

import json
import numbers
import os
from collections.abc import Iterator
from typing import Any

from ..._errors import FormatError
from ..._format import scalars, strict_json
from ..._io.array_source import ArraySource
from ..._io.document import Loss
from ..._io.recognition import ORBAX_STEP, ORBAX_TREE, Entries, is_orbax_tree
from ..._storage.base import Place
from ..imported import Imported, unreadable
from ..options import ReadOptions
from ..sources import OpenFiles, read_json
from . import commits, notes
from .budget import Budget, size_of_files
from .items import Item, Reading

_MARKS = {ORBAX_TREE, ORBAX_STEP, commits.MARK, "manifest.ocdbt"}
_MOST_ITEMS = 20  # so that an ordinary folder is not searched through


def is_folder_of_items(place: Place, entries: Entries) -> bool:
    """Whether it is a step from before Orbax had a file for the step itself."""
    items = [name for name, size in entries.items() if size is None and not name[-1].isdecimal()]
    folders = map(place.child, sorted(items)[:_MOST_ITEMS])
    return any(is_orbax_tree(folder, folder.list()) for folder in folders)


def is_step(place: Place, entries: Entries) -> bool:
    if not _MARKS.isdisjoint(entries) or is_orbax_tree(place, entries):
        return True
    folders = [place.child(name) for name, size in entries.items() if size is None]
    listings = ((folder, folder.list()) for folder in folders[:_MOST_ITEMS])
    return any(not _MARKS.isdisjoint(held) or is_orbax_tree(item, held) for item, held in listings)


def read(place: Place, files: OpenFiles, options: ReadOptions) -> Imported:
    entries = place.list()
    files.stored_bytes += size_of_files(place)
    commits.check(place, entries)
    # Orbax replaces a checkpoint by renaming a new folder, or in a bucket by writing all anew.
    files.watch(place if place.opens_snapshots else _first_file(place, entries))
    step = notes.decode(place, ORBAX_STEP, notes.Step) if ORBAX_STEP in entries else notes.Step()
    has_idle_metrics = step.metrics and options.step is None
    losses = [Loss("the step's metrics", list(step.metrics or ()))] if has_idle_metrics else []
    budget = Budget(files.stored_bytes) if options.is_limited else None
    reading = Reading(files, dict(step.custom_metadata or step.custom or {}), losses, budget)
    tree = _item(place, entries, reading)
    if type(tree) is ArraySource and tree.problem:
        raise FormatError(f"nothing in it describes a tree. {notes.BY_HAND}.", "convert")
    metadata, unfit = as_strict_json(reading.metadata)
    imported = Imported(tree, metadata, losses + unfit)
    if options.step is None:
        return imported
    return _as_step(place, imported, step, is_one_tree=is_orbax_tree(place, entries))


def _first_file(place: Place, entries: Entries) -> Place:
    files = sorted(name for name, size in entries.items() if size)
    return place.child(files[0]) if files else place


def as_strict_json(metadata: dict[str, Any]) -> tuple[dict[str, Any], list[Loss]]:
    unfit = {
        key: json.dumps(value) for key, value in metadata.items() if not _is_strict_json(value)
    }
    loss = Loss("the types of metadata with NaN or infinity (kept as JSON text)", list(unfit))
    return metadata | unfit, [loss] if unfit else []


def _is_unnamed(item: str, step: notes.Step) -> bool:
    """Whether it is Orbax's own name for the one tree that it was given."""
    handlers = step.item_handlers if isinstance(step.item_handlers, dict) else {}
    return item == "default" or (item in ("state", "pytree") and ".v1." in str(handlers.get(item)))


def _as_step(place: Place, imported: Imported, step: notes.Step, *, is_one_tree: bool) -> Imported:
    """The tree as `CheckpointManager.restore` gives it, with the step's metrics apart."""
    tree, metrics = imported.tree, step.metrics or {}
    if not is_one_tree and type(tree) is dict:  # it is a dictionary of items
        tree = dict(tree)
        if place.child("metrics").child("metrics").kind() == "file":
            metrics = tree.pop("metrics")
        if len(tree) == 1 and _is_unnamed(next(iter(tree)), step):
            (tree,) = tree.values()
    spelt: dict[str, str] = {}
    unfit = []
    for name, value in _flattened(metrics, ""):
        if isinstance(value, numbers.Real) and name not in spelt:
            spelt[name] = scalars.spell_float(float(value))
        else:
            unfit.append(name)
    lost = [Loss("metrics that are not one number", unfit)] if unfit else []
    return imported._replace(tree=tree, metrics=spelt, losses=[*imported.losses, *lost])


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, (dict, list)):
        yield name or "value", value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flattened(item, f"{name}.{key}" if name else str(key))


def _item(place: Place, entries: Entries, reading: Reading) -> Any:
    files = entries.keys() - {commits.MARK, ORBAX_STEP}
    if is_orbax_tree(place, entries):
        return Item(place, entries, reading).tree()
    if files in ({"metadata"}, {"metrics"}, {"data.json"}) and entries[min(files)] is not None:
        name = os.path.basename(place.name)
        return read_json(place.child(files.pop()), f"the item {name}")
    folders = sorted(name for name, size in entries.items() if size is None)
    items = {name: _item(place.child(name), place.child(name).list(), reading) for name in folders}
    if all(type(item) is ArraySource and item.problem for item in items.values()):
        return unreadable(f"an item that is neither a tree nor JSON. {notes.BY_HAND}")
    if (
        len(items) == 2
        and folders[1] == f"{folders[0]}_metadata"
        and type(items[folders[1]]) is dict
    ):
        return _random_key(*items.values()) or items
    return items


def _random_key(stored: Any, notes: dict[str, Any]) -> Any:
    """What one of Orbax's two handlers of random keys was given. None for any other item."""
    if notes.keys() == {"legacy"}:
        return tuple(stored) if notes["legacy"] and type(stored) is list else stored
    key = stored.get("checkpoint") if type(stored) is dict else None
    if notes.keys() != {"typed"} or type(key) is not ArraySource:
        return None
    # Orbax does not record the algorithm. Only JAX's default has keys of two words.
    is_default = notes["typed"] and key.shape[-1:] == (2,) and key.header.dtype == "uint32"
    return key.with_header(kind="key", prng="threefry2x32") if is_default else key


def _is_strict_json(value: Any) -> bool:
    try:
        strict_json.check_metadata(value)
    except FormatError:
        return False
    return True
