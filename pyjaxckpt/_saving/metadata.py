"""The user's metadata, as the JSON that they would expect."""

import argparse
import dataclasses
import datetime
import enum
import os
import types
from collections.abc import Mapping, MutableSequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import FormatError, UnsupportedError
from .._format import limits, strict_json


def as_json_object(metadata: Any) -> dict[str, Any]:
    """Copy the metadata into JSON values that the caller can no longer change."""
    if metadata is None:
        return {}
    members = _as_container(metadata)
    if not isinstance(members, Mapping):
        raise TypeError(
            "metadata is a dictionary, a dataclass, a Namespace or a config object, not"
            f" {type(metadata).__name__}. Put the value in a dictionary."
        )
    try:
        copied, _ = _as_json(members, 1, {})
        strict_json.check_metadata(copied)
    except FormatError as error:
        raise UnsupportedError(
            f"cannot save the metadata: {error} Convert the value, or put it in the tree.",
            "limit" if error.code == "limit" else None,
        ) from None
    return dict(copied)


def _as_json(given: Any, depth: int, copies: dict[int, tuple[Any, Any, int]]) -> tuple[Any, int]:
    """Return a deep copy, and the fewest bytes that it takes as JSON.

    What has no JSON form is left for the check to name. A container that is met again is not
    copied again, so that one which unfolds past the limit is refused while it is still small.
    """
    if id(given) in copies:
        return copies[id(given)][1:]
    value = _as_container(given)
    if value is None:
        scalar = _as_scalar(given)
        return scalar, len(scalar) + 2 if isinstance(scalar, str) else 1
    if depth > limits.NESTING:
        raise limits.exceeded("the nesting of metadata", limits.NESTING)
    items = []
    size = 2
    for item in value.values() if isinstance(value, Mapping) else value:
        copied, item_size = _as_json(item, depth + 1, copies)
        items.append(copied)
        size += item_size + 1
    copy: Any = items
    if isinstance(value, Mapping):
        copy = dict(zip(value, items))
        size += sum(len(key) + 3 for key in value if isinstance(key, str))
    if size > limits.MANIFEST_BYTES:
        raise limits.exceeded("the size of metadata in bytes", limits.MANIFEST_BYTES)
    copies[id(given)] = given, copy, size  # holding the original keeps its id from being reused
    return copy, size


def _as_container(value: Any) -> Any:
    """Return the members or the items of a value, or None if it is no container."""
    kind = type(value)
    if isinstance(value, tuple):
        return dict(zip(kind._fields, value)) if hasattr(kind, "_fields") else value
    if isinstance(value, (Mapping, MutableSequence)) and kind is not bytearray:
        return value
    if isinstance(value, (argparse.Namespace, types.SimpleNamespace)):
        return vars(value)
    if hasattr(kind, "model_dump"):  # pydantic, which masks its secrets in this mode
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    if hasattr(kind, "to_dict"):  # ml_collections and transformers
        return value.to_dict()
    return None


def _as_scalar(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray, jax.Array)) and not value.shape:
        is_plain = isinstance(value.dtype, np.dtype) and value.dtype.kind not in "mMO"
        return value.item() if is_plain else value
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, (str, int)) else value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return _dtype_name(value) or value


def _dtype_name(value: Any) -> str | None:
    """Return the name of a dtype, or of a scalar type of NumPy or JAX."""
    is_scalar_type = isinstance(value, type) and (
        issubclass(value, np.generic) or type(value) is type(jnp.float32)
    )
    if is_scalar_type or isinstance(value, np.dtype):
        with suppress(TypeError):  # an abstract type, such as np.floating
            return np.dtype(value).name
    return None
