"""What process 0 does to commit a large collective save, measured with no cluster.

    python benchmarks/many_hosts.py

The manifests are of full size and go through the real code. The parts are sparse files, so no
array data is written, and the messages pass through a real coordinator on 127.0.0.1.
"""

import os
import socket
import tempfile
import time
from contextlib import closing

import jax
import msgspec

from pyjaxckpt._arrays import jax_internals
from pyjaxckpt._format import container
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.manifest import Array, Block, Contents, Region, Shard
from pyjaxckpt._io import writer
from pyjaxckpt._io.checkpoint import Checkpoint
from pyjaxckpt._saving import collective, directories
from pyjaxckpt._storage.local import LocalPlace

DEVICES_PER_HOST, COLUMNS = 4, 4096
CASES = [(16, 64, 128), (64, 256, 128), (256, 1024, 128), (256, 1024, 1024)]  # hosts, GiB, arrays


def message(host, arrays, rows):
    """What one host reports, if each of its devices holds `rows` rows of every array."""
    size, offset, written = 4 * rows * COLUMNS, container.ALIGNMENT, []
    starts = range(0, size, writer.BLOCK_BYTES)
    blocks = [Block(min(writer.BLOCK_BYTES, size - start), "0" * 16) for start in starts]
    for index in range(arrays):
        for device in range(host * DEVICES_PER_HOST, (host + 1) * DEVICES_PER_HOST):
            box = Region((device * rows, 0), (rows, COLUMNS))
            written.append((index, Shard(offset, blocks, box, host)))
            offset += size
    return msgspec.json.encode(writer.WrittenBlobs(offset, written)), offset


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def pass_messages(prefix, messages):
    client = jax_internals.coordinator()
    for host, sent in enumerate(messages):
        client.key_value_set_bytes(f"{prefix}/{host}", sent)
        client.blocking_key_value_get_bytes(f"{prefix}/{host}", 60_000)
    client.key_value_delete(f"{prefix}/")


def commit(place, manifest, save_id, messages):
    manifest = collective.merge(manifest, messages, save_id)
    directories.check(place, manifest)
    directories.commit(place, manifest)


def measure(folder, hosts, gibibytes, count):
    rows = (gibibytes << 30) // (4 * COLUMNS * count)
    arrays = [
        Array(path="", kind="jax", dtype="float32", shape=(rows, COLUMNS), shards=[])
        for _ in range(count)
    ]
    root = nodes.List([nodes.Ref(array=index) for index in range(count)])
    manifest = writer.draft(Contents(), arrays, nodes.Graph(nodes.Ref(node=0), [root]))
    each = rows // (hosts * DEVICES_PER_HOST)
    messages, sizes = zip(*(message(host, count, each) for host in range(hosts)))
    save_id, place = directories.new_save_id(), LocalPlace(folder)
    for host, size in enumerate(sizes):
        with open(os.path.join(folder, container.part_name(save_id, host)), "wb") as part:
            part.truncate(size)
    _, passing = timed(pass_messages, save_id, messages)
    _, committing = timed(commit, place, manifest, save_id, list(messages))
    del manifest, arrays
    opened, opening = timed(Checkpoint, place)
    with closing(opened):
        shards = sum(len(array.shards) for array in opened.manifest.arrays)
        print(
            f"| {gibibytes:,} GiB | {hosts} | {count:,} | {shards:,} | {len(os.listdir(folder))}"
            f" | {len(opened.manifest_bytes) / 1e6:.1f} MB | {passing:.2f} s | {committing:.2f} s"
            f" | {opening:.2f} s |",
            flush=True,
        )


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def main():
    address = free_address()
    jax.distributed.initialize(
        address, 1, 0, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    print("| Size | Hosts | Arrays | Shards | Files | Manifest | Messages | Commit | Open |")
    print("|---" * 9 + "|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(folder, *case)


if __name__ == "__main__":
    main()
