"""The one table of what a path can hold, told by its first bytes or its entries, and what to do.

An indented line of advice is Python that works as it stands, and a test runs each.
"""

import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import NamedTuple

from .._errors import FormatError
from .._format.container import MAGIC, MANIFEST_NAME, PART_MAGIC
from .._runtime.display import one_line
from .._storage.base import Place, Source

Entries = Mapping[str, int | None]

HEAD_BYTES = 64 << 10  # a line of hyperparameters may come before an Equinox file's first array
ORBAX_TREE = "_METADATA"
ORBAX_STEP = "_CHECKPOINT_METADATA"
ORBAX_AGGREGATE = "checkpoint"

_CONVERT = "Use load_into, load_arrays or `pyjaxckpt convert`."
_RUNS_CODE = "which can run code and is never read here"
_EQUINOX = "an Equinox .eqx file, which only its template can explain. Build that as `like`"
_LFS = b"version https://git-lfs"


class Kind(NamedTuple):
    what: str  # completes "It is ..."
    lines: tuple[str, ...] = ()
    format: str | None = None  # if it can be read here


KINDS = {
    "safetensors": Kind(f"a safetensors file. {_CONVERT}", format="safetensors"),
    "npz": Kind(f"a zip archive, such as an .npz file. {_CONVERT}", format="npz"),
    "msgpack": Kind(f"Flax msgpack. {_CONVERT}", format="flax"),
    "json": Kind(
        "JSON. If it is a checkpoint's text form, use `pyjaxckpt convert`.", format="json"
    ),
    "part": Kind("one part of a checkpoint directory. Open the directory."),
    "mangled": Kind("damaged at its start, as by a transfer in text mode. Copy it as binary."),
    "lfs": Kind("a Git LFS pointer. Fetch the real file with `git lfs pull`."),
    "gzip": Kind("a gzip archive. Unpack it first."),
    "html": Kind("a web page. Check the address that it came from."),
    "npy": Kind("one NumPy array. Read it with:", ("import numpy", "tree = numpy.load(PATH)")),
    "eqx": Kind(
        f"a NumPy .npy or {_EQUINOX}, and then:",
        ("import equinox", "tree = equinox.tree_deserialise_leaves(PATH, like)"),
    ),
    "eqx with a header": Kind(
        f"a line of hyperparameters and {_EQUINOX}, and then:",
        (
            "import equinox",
            "file = open(PATH, 'rb'); hyperparameters = file.readline()",
            "tree = equinox.tree_deserialise_leaves(file, like); file.close()",
        ),
    ),
    "pickle": Kind(
        f"a pickle, {_RUNS_CODE}. If you trust it:",
        ("import pathlib, pickle", "tree = pickle.loads(pathlib.Path(PATH).read_bytes())"),
    ),
    "pickled arrays": Kind(
        f"an .npz file that holds a pickle, {_RUNS_CODE}. If you trust it:",
        ("import numpy", "with numpy.load(PATH, allow_pickle=True) as file: tree = dict(file)"),
    ),
    "torch": Kind(
        f"a PyTorch file, and so a pickle, {_RUNS_CODE}. load_into takes what this gives:",
        ("import torch", "tree = torch.load(PATH, map_location='cpu', weights_only=True)"),
    ),
    "hdf5": Kind(
        "an HDF5 file. load_into takes what this gives:",
        ("import h5py", "tree = h5py.File(PATH)"),
    ),
    "keras": Kind(
        "a Keras model. load_into takes what this gives:",
        (
            "import h5py, io, zipfile",
            "tree = h5py.File(io.BytesIO(zipfile.Path(PATH, 'model.weights.h5').read_bytes()))",
        ),
    ),
    "gguf": Kind(
        "a GGUF file. load_into takes what this gives:",
        (
            "import gguf",
            "stored = gguf.GGUFReader(PATH).tensors",
            "tree = {one.name: gguf.dequantize(one.data, one.tensor_type) for one in stored}",
        ),
    ),
    "several": Kind(
        "several checkpoints, one appended to another. Give each a file of its own. To read all:",
        (
            "import pathlib, pyjaxckpt",
            "pieces = pathlib.Path(PATH).read_bytes().split(b'JAXCKEND')[:-1]",
            "tree = [pyjaxckpt.loads(piece + b'JAXCKEND') for piece in pieces]",
        ),
    ),
    "run": Kind(
        "a run of steps. Name one of them, or load the latest with:",
        ("import pyjaxckpt", "tree = pyjaxckpt.Manager(PATH).load()"),
    ),
}

_FIRST_BYTES = (
    (PART_MAGIC, "part"),
    (MAGIC[:8], "mangled"),
    (b"PK\5\6", "npz"),
    (_LFS, "lfs"),
    (b"\x1f\x8b", "gzip"),
    (b"\x89HDF\r\n\x1a\n", "hdf5"),
    (b"GGUF", "gguf"),
    (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "torch"),  # before it used zip archives
)
_NPY = b"\x93NUMPY"
_PICKLE = re.compile(rb"\x80[\2-\5]|\([dl]p0\n|[}\]]q\x00|c[\w.]+\n\w+\n[pq]")
# A small map and the start of its first key, a larger map, or a lone array in Flax's extension.
_MSGPACK = re.compile(
    rb"[\x81-\x8f][\xa0-\xbf\xd9\xda\x00\x01]|[\xde\xdf]|(\xc7.|\xc8..|\xc9....)\x01\x93", re.DOTALL
)
_WEIGHTS = (
    ".bin",
    ".ckpt",
    ".eqx",
    ".gguf",
    ".h5",
    ".hdf5",
    ".keras",
    ".npy",
    ".npz",
    ".pickle",
    ".pkl",
    ".pt",
    ".pth",
)
_STEP = re.compile(r"step-[0-9]{8,16}\.jaxckpt")
_LEFT_BY_A_SAVE = re.compile(r"[0-9a-f]{32}-.*|\..*\.[0-9a-f]{16}\.tmp")


def head_of(source: Source) -> bytes:
    return bytes(source.read(0, min(source.size, HEAD_BYTES)))


def kind_of(head: bytes, name: str = "") -> str | None:
    """The key in `KINDS` of a file that begins with these bytes."""
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return "safetensors"
    for start, kind in _FIRST_BYTES:
        if head.startswith(start):
            return kind
    if head.startswith(b"PK\3\4"):
        return _kind_of_archive(head[30 : 30 + int.from_bytes(head[26:28], "little")])
    if head.startswith(_NPY):
        return "npy" if name.endswith(".npy") else "eqx"
    if _PICKLE.match(head):
        return "pickle"
    if _MSGPACK.match(head):
        return "msgpack"
    if head.partition(b"\n")[2].startswith(_NPY):
        return "eqx with a header"
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"{") or head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return "json"
    return "html" if text.lower().startswith((b"<!doctype", b"<html", b"<?xml")) else None


def _kind_of_archive(first_member: bytes) -> str:
    if first_member.endswith(b".pkl"):
        return "torch"
    return "keras" if first_member in (b"metadata.json", b"config.json") else "npz"


def advice(kind: str | None, name: str, subject: str = "It") -> str:
    if kind is None:
        return ""
    what, lines, _ = KINDS[kind]
    if lines and kind != "run" and (name.startswith("<") or "://" in name):
        what = f"{what[:-1]}, from a local copy:"
        name = "FILE" if name.startswith("<") else os.path.basename(name)
    return "\n    ".join(
        [f"{subject} is {what}", *(line.replace("PATH", ascii(name)) for line in lines)]
    )


def advice_for_file(source: Source, subject: str = "It") -> str:
    return advice(kind_of(head_of(source), source.name), source.name, subject)


def refuse_pointer(source: Source) -> None:
    """For each of the files of a model, any of which a clone may lack."""
    if 100 < source.size < 200 and source.read_all().startswith(_LFS):
        subject = one_line(os.path.basename(source.name), 200)
        raise FormatError(advice("lfs", source.name, subject), "magic")


def is_orbax_folder(entries: Entries) -> bool:
    return ORBAX_TREE in entries or ORBAX_STEP in entries


def is_msgpack_map(place: Place) -> bool:
    """Whether a file begins as a msgpack map whose first key is a string."""
    with closing(place.open()) as source:
        refuse_pointer(source)
        head = bytes(source.read(0, min(source.size, 6)))
    return re.match(rb"(?s)([\x81-\x8f]|\xde..|\xdf....)[\xa1-\xbf\xd9]", head) is not None


def is_orbax_tree(folder: Place, entries: Entries) -> bool:
    """Before release 0.4, only the file of aggregated values describes the tree."""
    if ORBAX_TREE in entries:
        return True
    return bool(entries.get(ORBAX_AGGREGATE)) and is_msgpack_map(folder.child(ORBAX_AGGREGATE))


def checkpoints_in(entries: Entries) -> list[str]:
    """Those that someone has put in a folder, and not a run's steps or a save's own files."""
    return sorted(
        name
        for name in entries
        if name.endswith(".jaxckpt") and name != MANIFEST_NAME
        if not (name.startswith(".") or _STEP.fullmatch(name) or _LEFT_BY_A_SAVE.fullmatch(name))
    )


def advice_for_folder(folder: Place, entries: Entries) -> str:
    """What to do with a directory that has these entries, and no manifest."""
    names = sorted(name for name in entries if not name.startswith("."))
    if checkpoints_in(entries):
        return f"It holds several checkpoints. Name one of: {_some(checkpoints_in(entries))}."
    if any(map(_STEP.fullmatch, names)):
        return advice("run", folder.name)
    if is_orbax_folder(entries) or is_orbax_tree(folder, entries):
        return f"It is an Orbax checkpoint. {_CONVERT}"
    for suffix, what in ((".safetensors", "safetensors"), (".msgpack", "Flax msgpack")):
        if any(name.endswith(suffix) for name in names):
            return f"It holds {what}. {_CONVERT}"
    if any(map(_LEFT_BY_A_SAVE.fullmatch, entries)):
        return "It has the parts of a save that did not finish, or a copy lacks that one file."
    # A trainer leaves small files beside the weights, such as training_args.bin.
    for name in sorted(names, key=lambda name: -(entries[name] or 0)):
        if entries[name] and name.endswith(_WEIGHTS):
            with suppress(OSError), closing(folder.child(name).open()) as source:
                if found := advice_for_file(source, f"Its file {one_line(name, 200)}"):
                    return found
    return _advice_for_other_folder(folder, entries, names)


def _advice_for_other_folder(folder: Place, entries: Entries, names: list[str]) -> str:
    numbered = [name for name in names if name[-1].isdecimal()]
    for name in [name for name in names if entries[name] is None][:20]:
        with suppress(OSError):
            if any(map(_STEP.fullmatch, folder.child(name).list())):
                run = advice("run", folder.child(name).name, one_line(name, 200))
                return f"It is a folder of runs, which `pyjaxckpt show` lists. {run}"
    if numbered:
        latest = one_line(max(numbered, key=lambda name: (len(name), name)), 200)
        return (
            f"It looks like another library's run of steps. Name one, such as {latest}, to"
            " load_into, or move the whole run with `pyjaxckpt convert`."
        )
    return f"It holds {_some(names)}. Name a file or a folder in it." if names else "It is empty."


def _some(names: list[str]) -> str:
    return one_line(", ".join(names[:8]) + ", ..." * (len(names) > 8), 400)
