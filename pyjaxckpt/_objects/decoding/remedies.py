"""The line of `formerly` that bridges a stored instance and today's class."""

from typing import Any

from msgspec import structs

from ..._format.graph import nodes
from ..kinds import upgrades
from ..kinds.fields import compare_fields
from ..kinds.kind import Given, Loading
from ..reflect import lookup
from .field_changes import with_names


def for_fields(node: Any, loading: Loading) -> str:
    """Advice for an instance whose fields differ. Empty unless a trial shows that it is enough."""
    cls: Any = loading.objects.get(node.own_name)
    is_instance = isinstance(node, (nodes.Object, nodes.NamedTuple))
    if not (is_instance and lookup.is_class(cls)) or upgrades.is_marked(node):
        return ""
    declared = loading.layouts[cls].defaults
    stored = [name for name, _ in node.fields]
    removed = [name for name in stored if name not in declared]
    new = [name for name in declared if name not in dict(node.named())]
    new = [name for name in new if name not in getattr(node, "unset", ())]
    # A field that stands where one has gone is most likely that one under another name.
    in_its_place = dict(zip(stored, declared))
    fields = {
        old: in_its_place.get(old) if in_its_place.get(old) in new else None for old in removed
    }
    needed = [name for name in new if name not in fields.values() and declared[name] is None]
    trial: Any = with_names(node, fields)
    trial = structs.replace(
        trial, fields=[*trial.fields, *((name, Given(None)) for name in needed)]
    )
    if not (fields or needed) or compare_fields(trial, loading).problems:
        return ""
    arguments = [f"fields={fields!r}"] if fields else []
    if needed:
        values = ", ".join(f"{name!r}: ..." for name in needed)
        arguments.append(f"upgrade=lambda old: old | {{{values}}}")
    notes = ["Write each value in the place of its `...`."] if needed else []
    if any(fields.values()):
        notes.append("If a field was not renamed but dropped, give None for its new name.")
    line = f"@ckpt.formerly({', '.join(arguments)})"
    return "\n".join([f"Put this above the class {cls.__qualname__}:", f"    {line}", *notes])


def for_missing(name: str) -> str:
    return f"If {name} has moved, put this above its new definition:\n    @ckpt.formerly({name!r})"
