"""The JSON files in which Orbax describes a step and a tree."""

from typing import Any

import msgspec

from ..._errors import FormatError
from ..._runtime.display import one_line
from ..._storage.base import Place
from ..sources import read_json

BY_HAND = "Restore it with Orbax, and pass the result to pyjaxckpt.save"


class Key(msgspec.Struct):
    key: str | int
    key_type: int


class Value(msgspec.Struct):
    value_type: str
    skip_deserialize: bool = False


class Leaf(msgspec.Struct):
    key_metadata: list[Key]
    value_metadata: Value


class Tree(msgspec.Struct):
    tree_metadata: dict[str, Leaf]
    use_zarr3: bool | None = False
    store_array_data_equal_to_fill_value: bool = False
    custom_metadata: dict[str, Any] | None = None


class Step(msgspec.Struct):
    item_handlers: Any = None
    init_timestamp_nsecs: int | None = None
    commit_timestamp_nsecs: int | None = None
    custom: dict[str, Any] | None = None  # what `custom_metadata` was called at first
    custom_metadata: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None


class ArrayNote(msgspec.Struct):
    param_name: str
    ext_metadata: dict[str, Any] | None = None


def decode(folder: Place, name: str, model: Any) -> Any:
    try:
        return msgspec.convert(read_json(folder.child(name), f"Orbax's {name}"), model)
    except msgspec.ValidationError as error:
        message = f"{name} is not as expected ({one_line(str(error), 200)}). {BY_HAND}."
        raise FormatError(message, "convert") from None
