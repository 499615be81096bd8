"""Small files with right checksums that ask a reader for a great deal."""

import base64

import xxhash
import zstandard

from fuzz.mutate import seal
from pyjaxckpt._format import container

FEATURES = {"storage": ["zstd"], "graph": ["objects", "codecs", "functions"]}
HUGE_INT = {"kind": "int", "hex": "0x" + "f" * 2**18}


def file_of(nodes=(), root=None, arrays=(), blob=b"", **members):
    """The root is by default the first node."""
    graph = {"root": root or {"node": 0}, "nodes": list(nodes)}
    manifest = {"features": FEATURES, "arrays": list(arrays), "graph": graph, **members}
    body = container.PREAMBLE.ljust(64, b"\0") + blob if blob else container.PREAMBLE
    return seal(body, manifest)


def holding(kind, *indices):
    return {"kind": kind, "items": [{"node": index} for index in indices]}


def codec(name, /, **fields):
    return {"kind": "codec", "codec": name, "fields": list(fields.items())}


def array_file(shape, data=b"\0", count=1, **block):
    blocks = [{"size": 1, "xxh3": xxhash.xxh3_64_hexdigest(data), **block}] * count
    header = {"path": "", "kind": "numpy", "dtype": "uint8", "shape": shape}
    array = {**header, "shards": [{"offset": 64, "blocks": blocks}]}
    return file_of(root={"array": 0}, arrays=[array], blob=data * count)


def zeros_file(declared, real, count, **options):
    """Blocks that say they hold `declared` bytes, and are frames of `real` zeros."""
    writer = zstandard.ZstdCompressor(**options).compressobj(real)
    frame = b"".join(writer.compress(bytes(2**20)) for _ in range(real >> 20)) + writer.flush()
    block = {"size": declared, "encoding": "zstd", "stored": len(frame)}
    return array_file([declared * count], frame, count, **block)


def chain(length, kind="list", width=1, first=0):
    """Each node holds the next one `width` times."""
    links = [holding(kind, *[first + i + 1] * width) for i in range(length - 1)]
    return [*links, {"kind": kind, "items": [0]}]


def nested_text(opening, middle, closing, depth=200_000):
    """For nesting that `json` could not write."""
    return (opening * depth + middle + closing * depth).encode()


def with_text(file, text):
    """Puts raw text in place of the string "HERE"."""
    return edited(file, b'"HERE"', text)


def function(body, **captures):
    return {"kind": "lambda", "parameters": [], "body": body, "captures": list(captures.items())}


def tuples_behind_functions(count, width, runs=1):
    """A set with a key that holds each earlier tuple `width` times.

    The walk meets each tuple from the one before, through a function, so that all the references
    between tuples point backwards.
    """
    nodes = [{"kind": "list", "items": []}]
    for run in range(runs):
        nodes[0]["items"].append({"node": len(nodes)})
        for i in range(count):
            here = len(nodes)
            earlier = [here - 2] * width if i or run else []
            later = {"next": {"node": here + 2}} if i + 1 < count else {}
            nodes += [holding("tuple", *earlier, here + 1), function({"op": "tuple"}, **later)]
    nodes[0]["items"].append({"node": len(nodes)})
    return file_of([*nodes, holding("set", len(nodes) - 2)])


def copies_of_shared_bytes(count=20_000):
    data = {"kind": "bytes", "base64": base64.b64encode(bytes(2**20)).decode()}
    copies = [codec("bytearray", data={"node": 1})] * count
    return file_of([holding("list", *range(2, count + 2)), data, *copies])


def copies_of_shared_text(count=5_000):
    array = codec("ndarray", dtype={"node": 1}, shape={"node": 2}, data={"node": 3}, scalar=False)
    shared = [
        codec("dtype", description="text"),
        {"kind": "tuple", "items": [1]},
        {"kind": "list", "items": ["x" * 2**21]},
    ]
    return file_of([holding("list", *range(4, count + 4)), *shared, *[array] * count])


def tangle(first, count=16):
    """Lists that all hold each other. Printing one would take trillions of steps."""
    return [holding("list", *range(first, first + count))] * count


def colliding_set(count=20_000):
    numbers = [{"kind": "int", "hex": hex((2**61 - 1) * (i + 1))} for i in range(count)]
    return file_of([holding("set", *range(1, count + 1)), *numbers])


def edited(file, old, new):
    length = int.from_bytes(file[-24:-16], "little")
    return seal(file[: -24 - length], file[-24 - length : -24].replace(old, new))


def overlapping_fields(levels=18):
    """A megabyte of one-byte records, in each of which two fields overlap at every level."""
    data = {"kind": "bytes", "base64": base64.b64encode(bytes(2**20)).decode()}
    array = codec("ndarray", dtype={"node": 3}, shape={"node": 1}, data={"node": 2}, scalar=False)
    nodes = [array, {"kind": "tuple", "items": [2**20]}, data]
    for at in range(3, 3 + 5 * levels, 5):
        nodes += [
            codec("dtype", description={"node": at + 1}),
            {"kind": "tuple", "items": ["record", {"node": at + 2}, 1]},
            holding("tuple", at + 3, at + 4),
            *({"kind": "tuple", "items": [name, {"node": at + 5}, 0]} for name in "ab"),
        ]
    return file_of([*nodes, codec("dtype", description="uint8")])


def copies_of_a_treedef(wraps=300, levels=20):
    """A tree definition of two million nodes, inside hundreds of others that each copy it."""
    nodes = []
    for width in [1] * wraps + [2] * levels + [0]:
        children, cls = {"node": len(nodes) + 1}, {"name": "builtins:list"}
        nodes.append(codec("treedef", type=cls, aux=None, children=children, fields=None))
        nodes.append(holding("tuple", *[len(nodes) + 1] * width))
    return file_of(nodes, names=["builtins:list"])
