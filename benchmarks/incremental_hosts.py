"""The figures of `incremental.py` for two processes on 127.0.0.1, each with that many weights.

python -m benchmarks.incremental_hosts [FOLDER]
"""

import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path

import jax
from jax.sharding import NamedSharding, PartitionSpec

import pyjaxckpt as ckpt

from . import incremental, timing
from .many_hosts import free_address

HOSTS = 2


def _host(index: int, address: str, folder: Path) -> None:
    jax.config.update("jax_cpu_collectives_implementation", None)  # they listen beyond 127.0.0.1
    jax.distributed.initialize(
        address,
        HOSTS,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    sharding = NamedSharding(jax.make_mesh((HOSTS,), ("hosts",)), PartitionSpec("hosts"))

    def joined(own: jax.Array) -> jax.Array:
        shape = (HOSTS * own.shape[0], *own.shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, [own])

    # Each process trains its own shards, since a program across processes needs collectives.
    shards = incremental.weights(lambda array: jax.device_put(array + index))
    train = jax.jit(incremental.train_adapters, donate_argnums=0)
    linked = ckpt.Manager(folder / "incremental", incremental=True)
    whole = ckpt.Manager(folder / "whole")
    times, full_times = [], []

    def save(manager: ckpt.Manager, step: int) -> None:
        manager.save(step, jax.tree.map(joined, shards)).result()

    for step in range(incremental.STEPS):
        shards = jax.block_until_ready(train(shards))
        times.append(timing.timed(save, linked, step)[0])
        if step % incremental.FULL_EVERY == 0:
            full_times.append(timing.timed(save, whole, step)[0])
    if index == 0:
        full_bytes = incremental.bytes_on_disk(folder / "whole") / len(full_times)
        print(f"space {incremental.bytes_on_disk(folder / 'incremental') / full_bytes:.2f}")
        print(f"time  {statistics.mean(times[1:]) / statistics.median(full_times):.2f}")
    jax.distributed.shutdown()


def main() -> None:
    address = free_address()
    # Not a pool, which ends its workers with SIGTERM: JAX takes that for a pre-emption notice.
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir=next(iter(sys.argv[1:]), None)) as scratch:
        hosts = [
            spawn.Process(target=_host, args=(index, address, Path(scratch)))
            for index in range(HOSTS)
        ]
        for host in hosts:
            host.start()
        for host in hosts:
            host.join()
    sys.exit(any(host.exitcode for host in hosts))


if __name__ == "__main__":
    main()
