"""Fixtures that run the `convert` command."""

import argparse
import json

import pytest

from pyjaxckpt._cli import convert as command


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return lambda *arguments: command.run(parser.parse_args(list(map(str, arguments))))


@pytest.fixture
def convert(run, capsys):
    """Returns the report, with its losses as a dictionary."""

    def convert(*arguments):
        capsys.readouterr()
        assert run(*arguments, "--json") == 0
        report = json.loads(capsys.readouterr().out)
        return report | {"losses": {loss["what"]: loss["where"] for loss in report["losses"]}}

    return convert
