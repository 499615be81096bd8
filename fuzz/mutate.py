"""Change a checkpoint and seal it again, so that the change gets past the checksums."""

import copy
import json
import struct

import xxhash

from pyjaxckpt._format import container
from pyjaxckpt._format.features import GRAPH_FEATURES, STORAGE_FEATURES

_NUMBERS = [0, 1, 2, 3, -1, -2, 31, 33, 64, 255, 625, 2**16, 2**31, -(2**31), 2**32, 2**53 - 1]
_TEXTS = ["", "a", "0", "__class__", "__dict__", "[base]", "a.b", "\0", "é" * 300, "1e999999999"]
_ODD = [None, True, False, 1.5, [], {}, [[]], {"float": "inf"}, {"float": "nan:7ff8000000000000"}]
_NEW_NODES = [
    *({"kind": kind} for kind in ("marker", "skipped")),
    *({"kind": kind, "items": []} for kind in ("list", "tuple", "set", "frozenset", "dict")),
    {"kind": "int", "hex": "0x1" + "0" * 16},
    {"kind": "int", "hex": "-0x" + "f" * 5000},
    {"kind": "bytes", "base64": ""},
    {"kind": "code_points", "points": [0xD800]},
]


def unseal(data):
    """The bytes before the manifest, and the manifest."""
    (length,) = struct.unpack("<Q", data[-24:-16])
    return data[: -24 - length], json.loads(data[-24 - length : -24])


def seal(body, manifest):
    if not isinstance(manifest, bytes):
        manifest = json.dumps(manifest, separators=(",", ":")).encode()
    return body + manifest + container.trailer(manifest)


def slots(value):
    """Every (holder, key) in a JSON value."""
    found, holders = [], [value]
    for holder in holders:
        if isinstance(holder, (dict, list)):
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                found.append((holder, key))
                holders.append(holder[key])
    return found


def _is_reference(value, kind):
    return isinstance(value, dict) and list(value) == [kind]


def holds_value(holder, key):
    """Whether this slot of a graph is one for a value."""
    value, kinds = holder[key], ("node", "array", "name", "float")
    if isinstance(value, (dict, list)) and not any(_is_reference(value, k) for k in kinds):
        return False
    return isinstance(holder, list) or key in ("root", "aux", "base", "state", "factory")


def scramble(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, span = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 8, 64])
        new = [rng.randbytes(span), b"", data[at : at + span] * 2, b"\xff" * span, bytes(span)]
        data[at : at + span] = rng.choice(new)
    return bytes(data)


class Mutator:
    def __init__(self, files):
        self._files = files
        self._donors = [unseal(file)[1] for file in files]
        self._by_member = {}  # what each member holds in some valid file
        for holder, key in slots(self._donors):
            if isinstance(holder, dict):
                self._by_member.setdefault(key, {})[json.dumps(holder[key])] = None
        self._by_member = {key: list(texts) for key, texts in self._by_member.items()}
        texts = (holder[key] for holder, key in slots(self._donors))
        self._texts = sorted({text for text in texts if isinstance(text, str)})

    def mutate(self, data, rng):
        if rng.random() < 0.05:
            return scramble(data, rng)
        try:
            return self._mutate_sealed(data, rng)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
            return scramble(rng.choice(self._files), rng)  # too broken to edit as a manifest

    def _mutate_sealed(self, data, rng):
        body, manifest = unseal(data)
        roll = rng.random()
        if roll < 0.04:
            return seal(body, scramble(data[len(body) : -24], rng))
        if roll < 0.1 and manifest["arrays"]:
            return _change_block(body, manifest, rng)
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            if roll < 0.25:
                self._edit(rng.choice(slots({**manifest, "graph": None})), rng)
            elif roll < 0.5:
                self._edit(rng.choice(slots(manifest["graph"])), rng)
            else:
                self._replace_value(manifest, rng)
        if rng.random() < 0.95:
            make_consistent(manifest)
        return seal(body, manifest)

    def _edit(self, slot, rng):
        holder, key = slot
        old, roll = holder[key], rng.random()
        if roll < 0.15:
            del holder[key]
        elif roll < 0.3 and isinstance(holder, list):
            holder.insert(rng.randrange(len(holder)), copy.deepcopy(old))
        elif roll < 0.65 and isinstance(holder, dict):
            key = key if roll < 0.55 else rng.choice(list(self._by_member))
            holder[key] = json.loads(rng.choice(self._by_member[key]))
        elif type(old) is int:
            holder[key] = rng.choice([old + 1, old - 1, old * 2, rng.choice(_NUMBERS)])
        elif type(old) is str:
            at = rng.randrange(len(old) + 1)
            edited = old[:at] + rng.choice(["", "0", "9" * 9, ".", "#2", "_"]) + old[at + 1 :]
            holder[key] = rng.choice([edited, rng.choice(_TEXTS), rng.choice(self._texts)])
        elif type(old) is list and roll < 0.9:
            rng.shuffle(old)
        else:
            holder[key] = copy.deepcopy(rng.choice(_ODD))

    def _replace_value(self, manifest, rng):
        """Put a well-formed value of any type where another one was."""
        graph = manifest["graph"]
        nodes, roll = graph["nodes"], rng.random()
        holder, key = rng.choice([slot for slot in slots(graph) if holds_value(*slot)])
        if roll < 0.25:
            new = {"node": rng.randrange(len(nodes))}
        elif roll < 0.35:
            new = {"array": rng.randrange(len(manifest["arrays"]) or 1)}
        elif roll < 0.45:
            new = {"name": json.loads(rng.choice(self._by_member[rng.choice(["class", "name"])]))}
        elif roll < 0.65:
            new = rng.choice([*_NUMBERS, *_TEXTS, None, True, {"float": "0.5"}])
        elif roll < 0.68:  # lists that all hold each other, which no error may try to print
            new, tangle = {"node": len(nodes)}, range(len(nodes), len(nodes) + 14)
            nodes += [{"kind": "list", "items": [{"node": i} for i in tangle]} for _ in tangle]
        elif roll < 0.75:
            new = {"node": len(nodes)}
            nodes.append(copy.deepcopy(rng.choice(_NEW_NODES)))
        elif roll < 0.82:
            new = {"node": len(nodes)}
            nodes.append({"kind": rng.choice(["list", "tuple", "set"]), "items": [holder[key]]})
        elif roll < 0.88:  # any class, in a form that it was not saved in
            new, cls = {"node": len(nodes)}, json.loads(rng.choice(self._by_member["class"]))
            items = [[number, holder[key]] for number in range(rng.randrange(3))]
            forms = [
                {"kind": "pytree", "items": items, "aux": {"node": rng.randrange(len(nodes))}},
                {"kind": "object", "base": holder[key]},
                {"kind": "custom", "version": 1, "state": holder[key]},
            ]
            nodes.append({**rng.choice(forms), "class": cls})
        else:
            new = _graft(manifest, rng.choice(self._donors), rng)
        holder[key] = new


def _graft(manifest, donor, rng):
    """Bring in another file's nodes, and return a reference to one of them."""
    nodes, added = manifest["graph"]["nodes"], copy.deepcopy(donor["graph"]["nodes"])
    for holder, key in slots(added):
        if _is_reference(holder[key], "node"):
            holder[key]["node"] += len(nodes)
        elif _is_reference(holder[key], "array"):
            holder[key] = {"array": 0} if manifest["arrays"] else 0
    reference = {"node": len(nodes) + rng.randrange(len(added))}
    nodes += added
    return reference


def make_consistent(manifest):
    """Keep the rules that would otherwise stop nearly every edit before any object is built."""
    graph, numbers, kept, arrays = manifest["graph"], {}, [], set()
    pending = [{"root": graph["root"]}]
    for part in pending:
        for holder, key in slots(part):
            if _is_reference(value := holder[key], "array"):
                arrays.add(value["array"])
            elif _is_reference(value, "node"):
                if value["node"] not in numbers:
                    numbers[value["node"]] = len(kept)
                    kept.append(graph["nodes"][value["node"]])
                    pending.append(kept[-1])
                holder[key] = {"node": numbers[value["node"]]}
    root = pending[0]["root"]
    if lost := [{"array": i} for i in range(len(manifest["arrays"])) if i not in arrays]:
        kept.append({"kind": "list", "items": [root, *lost]})
        root = {"node": len(kept) - 1}
    graph.update(root=root, nodes=kept)
    names = {node[key] for node in kept for key in ("class", "site") if key in node}
    names |= {h[key]["name"] for h, key in slots(graph) if _is_reference(h[key], "name")}
    manifest["names"] = sorted(names)
    manifest["features"] = {"storage": STORAGE_FEATURES, "graph": GRAPH_FEATURES}


def _change_block(body, manifest, rng):
    shard = rng.choice(rng.choice(manifest["arrays"])["shards"])
    block, start = shard["blocks"][0], shard["offset"]
    size = min(block.get("stored", block["size"]), len(body))  # an earlier edit may have raised it
    stored = scramble(body[start : start + size], rng)[:size].ljust(size, b"\0")
    block["xxh3"] = xxhash.xxh3_64_hexdigest(stored)
    return seal(body[:start] + stored + body[start + size :], manifest)
