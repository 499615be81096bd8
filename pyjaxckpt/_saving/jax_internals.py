"""The private parts of JAX that tell of the other processes. Each is imported when it is used."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import jax


def process_count() -> int:
    """Like `jax.process_count`, but never starts a backend before `jax.distributed.initialize`."""
    if jax.distributed.is_initialized() or _backend_may_have_started():
        return jax.process_count()
    return 1


def _backend_may_have_started() -> bool:
    try:
        from jax._src.xla_bridge import backends_are_initialized
    except ImportError:
        return True
    return bool(backends_are_initialized())


def announce_preemption(client: Any) -> None:
    """Tell the service of every process what its own handler of SIGTERM would have told it."""
    with suppress(RuntimeError):  # another process has announced it
        client.key_value_set("RECEIVED_PREEMPTION_NOTICE", datetime.now(UTC).isoformat())


def preemption_service() -> Any:
    """What `multihost_utils.reached_preemption_sync_point` asks, or None if it is not running."""
    from jax._src.distributed import global_state

    return global_state.preemption_sync_manager
