"""A stranger's folder may hold links to anything. Each entry is replaced by one in turn."""

import contextlib
import io
import json
import os
import shutil
import signal
import stat
import struct

import numpy as np
import orbax.checkpoint as ocp
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

SECRET = "hunter2secret"
TREE = {"w": np.arange(4.0), "b": np.ones(2), "n": 3}
_HEADER = json.dumps({SECRET: {"dtype": SECRET}}).encode()
PRIVATE_FILES = {
    "text": f"{SECRET}:x:0:0:root\n".encode(),
    "an object": json.dumps({SECRET: SECRET, "token": SECRET}).encode(),
    "a repeated key": f'{{"{SECRET}": 1, "{SECRET}": 2}}'.encode(),
    "nested objects": json.dumps({"metadata": {SECRET: {SECRET: [SECRET]}}}).encode(),
    "a list": json.dumps([SECRET]).encode(),
    "a string": json.dumps(SECRET).encode(),
    "not UTF-8": b'{"a": "' + SECRET.encode() + b'\xff"}',
    "like safetensors": struct.pack("<Q", len(_HEADER)) + _HEADER,
}


def write_run(folder):
    with ckpt.Manager(folder, incremental=True) as manager:
        manager.save(1, TREE, local="mine")
        manager.add_metrics(1, {"loss": 1.0})


def write_orbax(folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, TREE)


def write_shards(folder):
    folder.mkdir()
    ckpt.save_arrays(folder / "model.safetensors", TREE, shard_size=32)


WRITERS = {"a run": write_run, "Orbax": write_orbax, "shards": write_shards}


def uses_of(folder):
    manager = ckpt.Manager(folder)
    yield from (manager.load, manager.load_local, manager.metrics)
    for function in (ckpt.load, ckpt.load_arrays, ckpt.verify):
        yield lambda function=function: function(folder)
    for command in ("show", "verify"):
        yield lambda command=command: main([command, str(folder)])


@contextlib.contextmanager
def within_seconds(seconds):
    def give_up(*_):
        pytest.fail("it hangs")

    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, earlier)


def all_that_is_said(folder):
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said), within_seconds(30):
        for use in uses_of(folder):
            try:
                use()
            except (ckpt.CheckpointError, OSError) as error:
                print(error, error.__cause__, *getattr(error, "__notes__", ()))
    return said.getvalue()


def with_each_file_linked(folder, target):
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    assert len(files) > 2
    for file in files:
        content = file.read_bytes()
        file.unlink()
        file.symlink_to(target)
        yield file
        file.unlink()
        file.write_bytes(content)


@pytest.fixture(params=WRITERS)
def folder(request, tmp_path):
    WRITERS[request.param](tmp_path / "theirs")
    return tmp_path / "theirs"


def test_no_message_quotes_a_file_that_is_linked_to(folder, tmp_path):
    private = tmp_path / "private"
    private.touch()
    quoted = []
    for file in with_each_file_linked(folder, private):
        for kind, content in PRIVATE_FILES.items():
            private.write_bytes(content)
            lines = all_that_is_said(folder).splitlines()
            quoted += [(file.name, kind, line) for line in lines if SECRET in line][:1]
    assert quoted == []


@pytest.mark.parametrize("kind", ["a pipe", "a device"])
def test_a_link_to_a_pipe_or_a_device_is_refused_at_once(folder, tmp_path, kind):
    os.mkfifo(tmp_path / "pipe")
    target = tmp_path / "pipe" if kind == "a pipe" else "/dev/zero"
    refusals = [
        "pipe or a device" in all_that_is_said(folder)
        for _ in with_each_file_linked(folder, target)
    ]
    assert sum(refusals) > 2


def test_links_to_regular_files_are_followed_as_in_a_download_cache(folder, tmp_path):
    read = ckpt.Manager if (folder / "step-00000001.jaxckpt").exists() else None
    for number, file in enumerate(path for path in sorted(folder.rglob("*")) if path.is_file()):
        file.symlink_to(file.rename(tmp_path / f"{number:040x}"))
    got = read(folder).load() if read else ckpt.load_arrays(folder)
    assert got["w"].tolist() == TREE["w"].tolist()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_manager_neither_writes_nor_deletes_through_a_link(tmp_path):
    write_run(tmp_path / "model")
    entries = [path.relative_to(tmp_path / "model") for path in (tmp_path / "model").rglob("*")]
    for entry in entries:
        run, mine = tmp_path / "run", tmp_path / "mine"
        for copy in (run, mine):
            shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(tmp_path / "model", run)
        mine.mkdir()
        (run / entry).symlink_to((run / entry).rename(mine / entry.name))
        before = snapshot(mine)
        manager = ckpt.Manager(run, keep_last=1)
        for act in (
            lambda m: m.add_metrics(1, {"loss": 2.0}),
            lambda m: m.save(1, "other", overwrite=True, local="other").result(),
            lambda m: m.save(2, "next").result(),
            lambda m: m.clean(older_than=0),
        ):
            with contextlib.suppress(PermissionError):
                act(manager)
            with contextlib.suppress(PermissionError):
                manager.wait()
            assert snapshot(mine) == before, entry


def test_a_save_does_not_overwrite_another_kind_of_file_through_a_link(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / ".profile").write_text("mine")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "model.jaxckpt").symlink_to(tmp_path / "home" / ".profile")
    with pytest.raises(PermissionError, match="symbolic link"):
        ckpt.save(tmp_path / "theirs" / "model.jaxckpt", TREE)
    assert (tmp_path / "home" / ".profile").read_text() == "mine"


@pytest.mark.parametrize("name", ["model.jaxckpt", "model.safetensors", "model.npz", "model/"])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_overwriting_keeps_the_permissions(tmp_path, name, mode):
    def save():
        if name.endswith(("safetensors", "npz")):
            return ckpt.save_arrays(tmp_path / name, {"w": TREE["w"]})
        return ckpt.save(tmp_path / name, TREE, collective=name.endswith("/"))

    def files():
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    save()
    for file in files():
        file.chmod(mode)
    save()
    assert {stat.S_IMODE(file.stat().st_mode) for file in files()} == {mode}


def test_an_orbax_folder_reads_no_private_file_through_a_link(tmp_path):
    write_orbax(folder := tmp_path / "theirs")
    (private := tmp_path / "private.json").write_text(json.dumps({"n": SECRET}))
    (folder / "_strings.json").symlink_to(private)
    with pytest.raises(ckpt.FormatError, match="_strings.json is a link to a file outside"):
        ckpt.load_arrays(folder)


@pytest.mark.parametrize("end", ["", "/"])
def test_a_save_does_not_fill_an_unrelated_folder_through_a_link(tmp_path, end):
    for name in ("theirs", "home", "kept.jaxckpt"):
        (tmp_path / name).mkdir()
    (link := tmp_path / "theirs/a").symlink_to(tmp_path / "home")
    with pytest.raises(PermissionError, match="symbolic link"):
        ckpt.save(f"{link}{end}", TREE, collective=True)
    assert not list((tmp_path / "home").iterdir())
    (link := tmp_path / "theirs/b").symlink_to(tmp_path / "kept.jaxckpt")
    ckpt.save(f"{link}{end}", TREE, collective=True)
    assert ckpt.load(tmp_path / "kept.jaxckpt")["n"] == 3
