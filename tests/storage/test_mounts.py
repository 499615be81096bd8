"""URLs that were taken for paths, and file systems that are mounted from elsewhere, imitated."""

import errno
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from support.system_calls import System, failing, files_under

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


@pytest.mark.parametrize("mangle", [Path, os.path.normpath, os.path.abspath])
@pytest.mark.parametrize("url", ["gs://bucket/run/a", "simplecache::s3://bucket/a", "az://c/a"])
def test_a_url_that_was_made_a_path_is_refused(tmp_path, monkeypatch, mangle, url):
    monkeypatch.chdir(tmp_path)
    for use in (lambda path: ckpt.save(path, 1), ckpt.load, ckpt.Manager):
        with pytest.raises(ValueError, match=f"Pass the string '{url}'"):
            use(mangle(url))
    assert not os.listdir()


def test_a_folder_that_is_really_named_like_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ckpt.save((tmp_path / "gs:/a").as_uri(), 1)
    ckpt.save("logs:/a", 2)
    assert ckpt.load("./gs:/a") == 1 and files_under(tmp_path) == ["gs:/a", "logs:/a"]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP])
def test_a_file_system_with_no_rename(tmp_path, monkeypatch, number):
    ckpt.save(tmp_path / "a", "old")
    System(failing(number, "replace")).install(monkeypatch)
    with pytest.raises(OSError, match="cannot rename.*bucket's URL.*/a'"):
        ckpt.save(tmp_path / "a", "new")
    assert files_under(tmp_path) == ["a"] and ckpt.load(tmp_path / "a") == "old"


@pytest.mark.parametrize("collective", [False, True], ids=["file", "directory"])
@pytest.mark.parametrize("stale_calls", [("preadv",), ("preadv", "fstat")], ids=["cached", "not"])
def test_a_file_that_goes_stale_when_it_is_replaced(tmp_path, monkeypatch, collective, stale_calls):
    """NFS and gcsfuse do not keep a replaced file for those who have it open."""

    def save(version):
        ckpt.save(tmp_path / "a", [np.full(5000, version) for _ in "ab"], collective=collective)

    def hook(name, function, arguments):
        if name in stale_calls:
            if next(count) == moment:
                save(2)
            if not os.fstat(arguments[0]).st_nlink:
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return function(*arguments)

    for moment in itertools.count(1):  # noqa: B007
        save(1)
        count = itertools.count(1)
        with monkeypatch.context() as patch:
            System(hook).install(patch)
            (version,) = np.unique(ckpt.load(tmp_path / "a"))
        if version == 1:
            break
    assert next(count) == moment > 2
