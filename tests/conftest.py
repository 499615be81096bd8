import os

import pytest
from support.trips import Modules

# Results are compared bit for bit between processes, so all must use one kind of device.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(autouse=True)
def registries_restored():
    """`register`, `formerly` and `trust` last for the process, so no test may leave one behind."""
    from pyjaxckpt._objects.history import HISTORIES, SUCCESSORS
    from pyjaxckpt._objects.kinds.custom import USER_CODECS  # after JAX_PLATFORMS is set
    from pyjaxckpt._objects.trust.grants import GRANTS

    before = [(table, table.copy()) for table in (USER_CODECS, HISTORIES, SUCCESSORS)]
    yield
    GRANTS.clear()
    for table, entries in before:
        table.clear()
        table.update(entries)


@pytest.fixture(autouse=True, scope="session")
def exit_status_left_to_pytest():
    """Tests drop failed saves on purpose. Those of the exit status have a process of their own."""
    from pyjaxckpt._runtime import exit_status

    exit_status.fail_at_the_very_end = lambda: None


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    written = Modules(tmp_path)
    yield written
    written.forget()
