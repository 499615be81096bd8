"""A real IPython kernel."""

import contextlib
import sys

from jupyter_client.manager import KernelManager


@contextlib.contextmanager
def kernel(folder):
    manager = KernelManager(ip="127.0.0.1")
    manager.kernel_spec.argv = [
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
    ]
    manager.start_kernel(cwd=str(folder))
    client = manager.client()
    client.start_channels()

    def run(cell):
        reply = client.execute_interactive(cell, timeout=200, output_hook=lambda _: None)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])

    try:
        client.wait_for_ready(timeout=200)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
