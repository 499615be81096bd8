import os

import pytest
from support.trips import Modules

# Results are compared bit for bit between processes, so all must use one kind of device.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    written = Modules(tmp_path)
    yield written
    written.forget()
