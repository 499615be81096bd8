import os

import pytest
from support.trips import Modules

# Results are compared bit for bit between processes, so all must use one kind of device.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(autouse=True)
def user_codecs_restored():
    """`register` lasts for the process, and also grants trust, so no test may leave one behind."""
    from pyjaxckpt._objects.kinds.custom import USER_CODECS  # after JAX_PLATFORMS is set

    before = dict(USER_CODECS)
    yield
    USER_CODECS.clear()
    USER_CODECS.update(before)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    written = Modules(tmp_path)
    yield written
    written.forget()
