"""A store whose requests outlive an interrupt, lose their replies, or may only write."""

import contextlib

import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._storage.base import Place
from pyjaxckpt._storage.local import LocalPlace

pytestmark = pytest.mark.core


class Faraway(Place):
    """A folder that does not look like a local one."""

    def __init__(self, path, store):
        self.name, self._local, self._store = str(path), LocalPlace(str(path)), store

    def child(self, name):
        return Faraway(self._local.child(name).name, self._store)

    def _allowed(self):
        if self._store.is_write_only:
            raise PermissionError(13, "Access denied", self.name)
        return self._local

    def open(self):
        return self._allowed().open()

    def kind(self):
        return self._allowed().kind()

    def list(self):
        return self._allowed().list()

    def remove(self):
        if self._store.removal_error:
            raise self._store.removal_error
        self._allowed().remove()

    @contextlib.contextmanager
    def create(self, size_hint=0):
        buffers = []
        yield lambda given: buffers.extend(map(bytes, given))

        def land():
            with self._local.create() as write:
                write(buffers)

        if self._store.commit_error and self.name.endswith("manifest.jaxckpt"):
            self._store.land = land
            raise self._store.commit_error
        land()


class Store:
    is_write_only, commit_error, removal_error = False, None, None


@pytest.mark.parametrize("collective", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), TimeoutError("no reply")], ids=repr)
def test_a_commit_that_lands_late_finds_its_parts(tmp_path, collective, error):
    store = Store()
    ckpt.save(Faraway(tmp_path, store), np.zeros(3), collective=True)
    store.commit_error = error
    with pytest.raises(type(error)):
        ckpt.save(Faraway(tmp_path, store), np.ones(3), collective=collective)
    assert ckpt.load(tmp_path).sum() == 0
    store.land()
    assert ckpt.load(tmp_path).sum() == 3


@pytest.mark.parametrize("collective", [False, True])
def test_credentials_that_can_only_write(tmp_path, collective):
    store = Store()
    store.is_write_only = True
    for value in (1, 2):
        ckpt.save(Faraway(tmp_path / "a", store), np.full(3, value), collective=collective)
        assert ckpt.load(tmp_path / "a").sum() == 3 * value


def test_old_parts_that_cannot_be_deleted_fail_no_save(tmp_path):
    store = Store()
    ckpt.save(Faraway(tmp_path, store), 1, collective=True)
    store.removal_error = RuntimeError("not even an OSError")
    with pytest.warns(ckpt.CheckpointWarning, match="old version remain"):
        ckpt.save(Faraway(tmp_path, store), 2)
    assert ckpt.load(tmp_path) == 2
