import json
from typing import NamedTuple

import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda text: pytest.fail(f"{text} is not JSON"))


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        capsys.readouterr()
        return Result(main(list(map(str, argv))), *capsys.readouterr())

    return run


@pytest.fixture
def damage():
    """Flips a bit in each of the arrays at the given paths."""

    def flip(path, *tree_paths):
        data = bytearray(path.read_bytes())
        for array in ckpt.info(path)._tree.arrays:
            if array.path in tree_paths:
                data[array.shards[0].offset] ^= 1
        path.write_bytes(data)

    return flip
