"""Real `jax.distributed` processes on 127.0.0.1."""

import socket

import jax

from . import scenarios


def launch(script, count, *arguments, devices=1, environment=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        scenarios.start(
            script, address, count, index, *arguments, devices=devices, environment=environment
        )
        for index in range(count)
    ]


def join(address, count, index, *arguments):
    """The worker's side. Returns the rest of its arguments."""
    jax.config.update("jax_cpu_collectives_implementation", None)  # a save must not need any
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=int(count),
        process_id=int(index),
        cluster_detection_method="deactivate",
    )
    return arguments
