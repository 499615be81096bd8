"""Paths, links, pipes and file objects, as people use them."""

import gzip
import io
import os
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.gate import Gate
from support.system_calls import files_under

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

TREE = {"w": np.arange(50_000), "step": 3}  # more than a pipe holds
DATA = ckpt.dumps(TREE)


def holds_tree(source):
    return ckpt.dumps(ckpt.load(source)) == DATA


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", [str, Path, lambda name: Path(name).absolute().as_uri()])
@pytest.mark.parametrize(
    "name",
    [
        *("a", "./a.jaxckpt", "new/deep/er/a", "two words/ and more ", "größe/模型 🙂.jaxckpt"),
        *(".hidden", "-flag", "100%25 [a]*?#", "run:1/a", "line\nbreak", "n" * 255, "模" * 85),
    ],
    ids=lambda name: ascii(name[:16]),
)
def test_a_name_is_used_as_given(tmp_path, name, form):
    ckpt.save(form(name), TREE)
    assert files_under(tmp_path) == [str(Path(name))]
    assert Path(name).read_bytes() == DATA and holds_tree(form(name))


def test_home(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    ckpt.save("~/a", TREE)
    with ckpt.Manager(Path("~/run")) as run:
        run.save(1, TREE)
    assert files_under(tmp_path) == ["home/a", "home/run/step-00000001.jaxckpt"]
    assert holds_tree(Path("~/a"))


def test_a_background_save_is_not_moved_by_chdir(tmp_path):
    os.mkdir("elsewhere")
    with Gate() as gate:
        futures = [ckpt.save_async("a", TREE, progress=gate), ckpt.save_async("b", TREE)]
        os.chdir("elsewhere")
    assert [future.exception() for future in futures] == [None, None]
    assert files_under(tmp_path) == ["a", "b"]


@pytest.mark.parametrize("is_dangling", [False, True])
def test_a_link_stays_a_link(is_dangling):
    if not is_dangling:
        ckpt.save("store/real", 0)
    os.symlink("store/real", "latest")
    ckpt.save("latest", TREE)
    assert os.readlink("latest") == "store/real"
    assert holds_tree("latest") and holds_tree("store/real")


def test_dots_after_a_linked_folder(tmp_path):
    os.makedirs("far/away")
    os.symlink("far/away", "near")
    ckpt.save("near/../a", TREE)
    assert files_under(tmp_path) == ["far/a"] and holds_tree("near/../a")


def test_a_hard_link_keeps_the_old_version():
    ckpt.save("a", 1)
    os.link("a", "backup")
    ckpt.save("a", 2)
    assert (ckpt.load("backup"), ckpt.load("a")) == (1, 2)


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("", FileNotFoundError, "empty"),
        ("folder", IsADirectoryError, "Give the path of a file"),
        ("new/", IsADirectoryError, "Give the path of a file"),
        ("folder/notes/a", NotADirectoryError, "notes/a"),
        ("loop", OSError, "symbolic links.*loop"),
        ("n" * 300, OSError, "too long"),
        (b"a", TypeError, "bytes"),
        (None, TypeError, "expected a path"),
        ({"w": 1}, TypeError, "the path comes first"),
        (io.StringIO(), TypeError, "binary"),
    ],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else "",
)
def test_a_place_that_cannot_be_written(tmp_path, path, error, message):
    os.mkdir("folder")
    Path("folder/notes").write_text("mine")
    os.symlink("loop", "loop")
    with pytest.raises(error, match=message):
        ckpt.save(path, TREE)
    assert files_under(tmp_path) == ["folder/notes"] and Path("folder/notes").read_text() == "mine"


def test_a_named_pipe():
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        saved = pool.submit(ckpt.save, "pipe", TREE)
        assert holds_tree("pipe")
        saved.result()
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("buffering", [0, -1])
def test_an_unnamed_pipe(buffering):
    reading, writing = os.pipe()

    def send():
        with open(writing, "wb", buffering) as pipe:
            ckpt.save(pipe, TREE)

    with ThreadPoolExecutor(1) as pool, open(reading, "rb", buffering) as pipe:
        sent = pool.submit(send)
        assert holds_tree(pipe)
        sent.result()


def test_a_pipe_whose_reader_has_gone():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb", 0) as pipe, pytest.raises(BrokenPipeError):
        ckpt.save(pipe, TREE)


@pytest.mark.parametrize(
    "make", [io.BytesIO, tempfile.TemporaryFile, tempfile.SpooledTemporaryFile]
)
def test_a_file_object_is_used_from_its_position_and_left_open(make):
    with make() as file:
        file.write(b"header")
        ckpt.save(file, TREE)
        file.seek(6)
        assert list(ckpt.info(file).arrays) == ["w"]
        assert holds_tree(file) and file.read() == DATA


def test_inside_archives():
    with gzip.open("a.gz", "wb") as file:
        ckpt.save(file, TREE)
    with gzip.open("a.gz") as file:
        assert holds_tree(file)
    with (
        zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as zipped,
        zipped.open("a", "w") as file,
    ):
        ckpt.save(file, TREE)
    with zipfile.ZipFile("a.zip") as zipped, zipped.open("a") as file:
        assert holds_tree(file)
    ckpt.save("a", TREE)
    with tarfile.open("a.tar", "w") as archive:
        archive.add("a")
    with tarfile.open("a.tar") as archive:
        assert holds_tree(archive.extractfile("a"))
    with tarfile.open("a.tar", "r|") as archive:
        assert holds_tree(archive.extractfile(archive.next()))


class Trickle(io.RawIOBase):
    """Moves a few bytes at a time, as a socket may."""

    def __init__(self):
        self.inner = io.BytesIO()
        self.seek, self.tell, self.seekable = self.inner.seek, self.inner.tell, lambda: True

    def write(self, data):
        return self.inner.write(data[:999])

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:999])


def test_a_file_object_that_moves_little_at_a_time():
    ckpt.save(stream := Trickle(), TREE)
    stream.seek(0)
    assert stream.inner.getvalue() == DATA and holds_tree(stream)


def test_objects_with_just_write_or_just_read():
    received = bytearray()
    ckpt.save(type("Sink", (), {"write": received.extend})(), TREE)
    assert received == DATA
    assert holds_tree(type("Tap", (), {"read": lambda self: DATA})())


def test_a_file_in_the_wrong_mode():
    ckpt.save("a", TREE)
    with open("a", "rb") as file, pytest.raises(io.UnsupportedOperation):
        ckpt.save(file, TREE)
    with open("a") as file, pytest.raises(TypeError, match="mode 'rb'"):
        ckpt.load(file)
    assert holds_tree("a")


def test_no_file_is_left_open():
    ckpt.save("a", TREE)
    Path("cut").write_bytes(DATA[:-1])
    before = len(os.listdir("/dev/fd"))
    kept = []  # an error's frames would keep a forgotten file alive
    for read in (ckpt.load, ckpt.load_arrays, ckpt.info, ckpt.verify):
        with pytest.raises(ckpt.FormatError) as caught:
            read("cut")
        kept += [caught, read("a"), ckpt.save("a", TREE)]
    assert len(os.listdir("/dev/fd")) <= before
