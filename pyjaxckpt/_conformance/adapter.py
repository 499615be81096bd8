"""The reference implementation, as an adapter: `python -m pyjaxckpt._conformance.adapter`."""

import io
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import CheckpointError
from .._format import encodings
from .._format.features import GRAPH_FEATURES, STORAGE_FEATURES
from .._io import checkpoint, text_form
from .._io.array_source import Request, read_many
from .._io.document import CheckpointDocument
from .._io.verification import check
from .._storage.base import Place
from .._storage.local import LocalPlace
from .._storage.streams import BytesPlace, StreamPlace
from .._version import __version__
from . import models
from .suite import FEATURES, TEXT, TEXT_FEATURES


def read(place: Place) -> tuple[Any, list[str]]:
    """After a full check, the text form and the features that the file lists."""

    def convert(opened: checkpoint.Checkpoint) -> tuple[Any, list[str]]:
        _ = opened.graph  # `check` alone passes over a graph that is too new
        check(opened)
        pieces: list[Any] = []
        text_form.to_text(opened, pieces.extend, hex_only=True)
        features = opened.manifest.features
        return json.loads(b"".join(pieces)), features.storage + features.graph

    return checkpoint.read(place, convert)


def _place_to_read(path: str) -> Place:
    if not path.endswith(".json"):
        return LocalPlace(path)
    stream = io.BytesIO()
    text_form.from_text(Path(path).read_bytes(), StreamPlace(stream))
    return BytesPlace(stream.getvalue())


def _read_arrays(path: str) -> list[dict[str, Any]]:
    def convert(opened: checkpoint.Checkpoint) -> list[dict[str, Any]]:
        wholes = read_many([Request(source) for source in CheckpointDocument(opened).arrays])
        return [
            {"path": a.path, "dtype": a.dtype, "shape": list(a.shape), "hex": whole.tobytes().hex()}
            for a, (whole,) in zip(opened.manifest.arrays, wholes)
        ]

    return checkpoint.read(LocalPlace(path), convert)


def _build(request: dict[str, Any]) -> None:
    from .._api.save import save

    weights = {
        name: np.frombuffer(bytes.fromhex(array["hex"]), array["dtype"]).reshape(array["shape"])
        for name, array in request["weights"].items()
    }
    save(request["path"], models.build(request["model"], request["description"], weights))


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        match request:
            case {"op": "hello"}:
                return {
                    "name": f"pyjaxckpt {__version__}",
                    "read": [*FEATURES, TEXT, TEXT_FEATURES],
                    "write": ["zstd", "planes", *GRAPH_FEATURES],
                    "read_arrays": list(STORAGE_FEATURES),
                    "build": list(models.MODELS),
                }
            case {"op": "read", "path": str(path)}:
                return {"value": read(_place_to_read(path))[0]}
            case {"op": "read_arrays", "path": str(path)}:
                return {"arrays": _read_arrays(path)}
            case {"op": "build", "model": str(), "description": {}, "weights": {}, "path": str()}:
                _build(request)
                return {"ok": True}
            case {"op": "write", "value": value, "path": str(path)}:
                text_form.from_text(json.dumps(value).encode(), LocalPlace(path), encodings.FAST)
                return {"ok": True}
    except CheckpointError as error:
        return {"error": error.code, "message": str(error)}
    except OSError as error:
        return {"error": "io", "message": str(error)}
    return {"error": "request", "message": "expected a request of the protocol, with its members"}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(answer(json.loads(line))), flush=True)
