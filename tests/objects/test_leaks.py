"""A file holds only what its object needs, and no message holds the secret in a URL."""

import argparse
import copyreg
import dataclasses
import functools
import http.server
import os
import threading
import traceback
import types
import typing

import equinox as eqx
import jax
import numpy as np
import pytest
from flax import nnx
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._storage import urls

SECRET = "dummy" + "token123"


@dataclasses.dataclass
class Config:
    rate: float
    token: str


class Arguments(typing.NamedTuple):
    rate: float
    token: str


class Settings(dict):
    __getattr__ = dict.get


def as_lambda(args):
    return lambda step: args.rate * step


def as_closure(args):
    def schedule(step):
        scaled = args.rate * step
        return scaled

    return schedule


def readers():
    for args in (
        argparse.Namespace(rate=2.0, token=SECRET),
        Config(2.0, SECRET),
        Arguments(2.0, SECRET),
    ):
        yield as_lambda(args)
        yield as_closure(args)
    config = {"optimiser": {"rate": 2.0, "token": SECRET}, "token": SECRET}
    yield lambda step: config["optimiser"]["rate"] * step
    yield lambda step: config.get("optimiser").get("rate", 1.0) * step
    key = "rate"
    settings = Settings(rate=2.0, token=SECRET)
    yield lambda step: config["optimiser"][key] * step
    yield lambda step: settings.rate * step
    yield lambda step: settings["rate"] * step
    argv = [SECRET, 2.0, SECRET]
    yield lambda step: (argv[1] + argv[-2]) * step / 2
    flags = argparse.Namespace(rate=2.0, token=SECRET)
    yield lambda step: flags.rate * step if step else flags.absent
    nested = types.SimpleNamespace(inner=config)
    yield lambda step: nested.inner["optimiser"]["rate"] * step


@pytest.mark.parametrize("function", list(readers()))
def test_a_function_stores_only_what_it_reads(function):
    for tree in (function, eqx.nn.Lambda(function), functools.partial(function)):
        data = ckpt.dumps(tree)
        assert SECRET.encode() not in data
        assert ckpt.loads(data)(3) == 6.0


def test_an_object_that_the_tree_also_holds_stays_shared():
    config = Config(2.0, "public")
    config, schedule = trip((config, lambda step: config.rate * step))
    config.rate = 5.0
    assert schedule(1) == 5.0


def test_a_repeated_save_sees_the_new_value_of_what_is_read(tmp_path):
    args = argparse.Namespace(rate=2.0, token=SECRET)
    tree = {"schedule": lambda step: args.rate * step}
    with ckpt.Manager(tmp_path) as manager:
        for step in range(3):
            args.rate = float(step)
            manager.save(step, tree)
            assert manager.load()["schedule"](1) == step
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("*.jaxckpt"))


def test_the_environment_is_never_stored(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    environment = os.environ
    for tree in (environment, lambda: environment["TOKEN"], types.MappingProxyType(environment)):
        with pytest.raises(ckpt.UnsupportedError, match="environ"):
            ckpt.dumps(tree)
    data = ckpt.dumps(lambda: os.environ.get("TOKEN"))
    assert SECRET.encode() not in data
    monkeypatch.setenv("TOKEN", "today's")
    assert ckpt.loads(data, trust=__name__)() == "today's"


class Forgetful:
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "token"}


class Plain(Forgetful):
    def __init__(self, rate, token):
        self.rate, self.token = rate, token


@dataclasses.dataclass
class Record(Forgetful):
    rate: float
    token: str


@jax.tree_util.register_pytree_node_class
class Node(Plain):
    def tree_flatten(self):
        return (self.rate,), self.token

    @classmethod
    def tree_unflatten(cls, token, children):
        return cls(*children, token)


class Layer(Forgetful, eqx.Module):
    rate: float
    token: str


class Block(Forgetful, nnx.Module):
    def __init__(self, rate, token):
        self.rate, self.token = rate, token


class Reduced:
    def __init__(self, rate, token=None):
        self.rate, self.token = rate, token

    def __reduce__(self):
        return type(self), (self.rate,)


class Registered:
    def __init__(self, rate, token=None):
        self.rate, self.token = rate, token


copyreg.pickle(Registered, lambda obj: (Registered, (obj.rate,)))


@pytest.mark.parametrize("cls", [Plain, Record, Node, Layer, Block, Reduced, Registered])
def test_what_a_class_leaves_out_is_not_written(cls):
    data = ckpt.dumps(cls(2.0, SECRET))
    assert SECRET.encode() not in data
    loaded = ckpt.loads(data, trust=[cls])
    assert type(loaded) is cls and loaded.rate == 2.0


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host/a.jaxckpt?X-Amz-Signature=SECRET&b=1", "https://host/a.jaxckpt"),
        ("https://SECRET@host/a", "https://***@host/a"),
        ("ftp://me:SE/C@RET@host:21/a", "ftp://me:***@host:21/a"),
        ("zip://a::sftp://me:SECRET@host/b.zip", "zip://a::sftp://me:***@host/b.zip"),
        ("https://me@corp:SECRET@host/a", "https://***@corp:***@host/a"),
        ("sftp://me:a@b/SECRET@host/a", "sftp://me:***@host/a"),
        ("https://host/a;token=SECRET", "https://host/a;token=***"),
        ("az://box/a?sv=1&sig=SECRET", "az://box/a?sv=1&sig=***"),
        ("hf://owner/model@main/a", "hf://owner/model@main/a"),
        ("http://host:8000/a@b", "http://host:8000/a@b"),
    ],
)
def test_how_a_url_is_shown(url, shown):
    assert urls.shown(url) == shown


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    "form", ["http://{host}/{name}?sig={key}", "http://me:{key}@{host}/{name}"]
)
def test_nothing_that_is_shown_has_the_secret_of_a_url(tmp_path, capsys, form):
    ckpt.save(tmp_path / "sound", {"w": np.ones(2)})
    (tmp_path / "damaged").write_bytes((tmp_path / "sound").read_bytes()[:-3])
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for name in ("sound", "damaged", "absent"):
                url = form.format(host=f"127.0.0.1:{server.server_port}", name=name, key=SECRET)
                for call in (ckpt.info, ckpt.load, ckpt.Reader, ckpt.verify, ckpt.Manager):
                    try:
                        result = call(url)
                        print(repr(result), result, getattr(result, "_repr_html_", str)())
                    except (OSError, ckpt.CheckpointError) as error:
                        print(repr(error), error, error.__cause__)
                for command in (["show"], ["show", "--html"], ["show", "--json"], ["diff", url]):
                    main([*command, url])
        finally:
            server.shutdown()
    said = "".join(capsys.readouterr())
    assert "sound" in said and "absent" in said and SECRET not in said


@pytest.mark.parametrize("before", ["", " "])
def test_nor_has_a_traceback_or_the_parser_of_the_command_line(before, capsys):
    url = f"{before}memory://me:{SECRET}@host/absent.jaxckpt"
    with pytest.raises((OSError, ValueError)) as caught:
        ckpt.load(url)
    assert main(["verify", "a", "--absent", url]) == 2
    said = "".join(traceback.format_exception(caught.value)) + capsys.readouterr().err
    assert said.count("me:***@host") >= 2 and SECRET not in said
