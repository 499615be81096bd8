"""What a refusal advises works, and never drops what the user came to save."""

import ast
import collections
import dataclasses
import functools
import re
import threading
import weakref

import jax
import numpy as np
import pandas as pd
import pytest
from support.crafted import MarkedModules
from support.trips import trip

import pyjaxckpt as ckpt

W, LOCK = np.arange(3.0), threading.Lock()
Pair = collections.namedtuple("Pair", "w extra")


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    w: np.ndarray
    extra: object


def refusal(tree):
    with pytest.raises(ckpt.UnsupportedError) as caught:
        ckpt.dumps(tree)
    return str(caught.value)


def advised_skip(tree):
    found = re.search(r"skip=(\[.*\])\.", refusal(tree))
    return ast.literal_eval(found[1]) if found else []


def closing_over(lock):
    def locked():
        with lock:
            return 1

    return locked


OUTSIDE = Holder()
UNSAVEABLE = {
    "lock": LOCK,
    "generator": (n for n in range(3)),
    "in a list": [1, LOCK],
    "in a set": {LOCK},
    "in a deque": collections.deque([LOCK]),
    "as a key": {LOCK: 1},
    "under odd keys": {"a.b": LOCK, 'it\'s "x"': threading.Lock(), 3: threading.Lock()},
    "in a partial": functools.partial(max, LOCK),
    "in a closure": closing_over(LOCK),
    "bound method": LOCK.acquire,
    "weak reference": weakref.ref(OUTSIDE),
    "shared": [LOCK, {"again": LOCK}],
    "many": [threading.Lock() for _ in range(25)],
}


@pytest.mark.parametrize("holder", [dict, Holder, Record, Pair])
@pytest.mark.parametrize("extra", UNSAVEABLE.values(), ids=UNSAVEABLE)
def test_the_advised_skip_gives_a_file_that_loads(holder, extra):
    tree = {"state": holder(w=W, extra=extra), "step": 7}
    skip = advised_skip(tree)
    assert skip and all(path.startswith("state.extra") for path in skip)
    loaded = ckpt.loads(ckpt.dumps(tree, skip=skip), trust=[__name__])
    w = loaded["state"]["w"] if holder is dict else loaded["state"].w
    assert (type(loaded["state"]), w.tolist(), loaded["step"]) == (holder, [0, 1, 2], 7)


class Hooked(Holder):
    def __getstate__(self):
        return {"version": 1, "parts": [self.w, self.lock]}

    def __setstate__(self, state):
        self.w, self.lock = state["parts"]
        assert not self.lock.locked()


DATA = {
    "frame": pd.DataFrame({"loss": W, "lock": [LOCK] * 3}),
    "series": pd.Series([1.0, LOCK]),
    "object array": np.array([1.0, LOCK], object),
    "keyed by a lock": {LOCK: W},
    "hooks that need the lock": Hooked(w=W, lock=LOCK),
}


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
def test_data_is_never_advised_to_be_skipped(data):
    message = refusal({"data": data, "step": 7})
    assert message.startswith("cannot save data") and "skip=" not in message


def test_the_root_is_never_advised_to_be_skipped():
    assert "skip=" not in refusal(LOCK)


def test_the_advised_codec_works():
    tree = {"data": DATA["hooks that need the lock"]}
    assert "give Hooked a codec with pyjaxckpt.register" in refusal(tree)
    ckpt.register(
        Hooked, to_state=lambda h: h.w, from_state=lambda w, version: Hooked(w=w, lock=LOCK)
    )
    assert trip(tree)["data"].w.tolist() == [0, 1, 2]


INSTALLED = """
    class Batches:
        def __init__(self):
            self.items = (n for n in range(9))
        def {getter}(self):
            return 0
        def {setter}(self, state):
            pass
"""


@pytest.mark.parametrize(
    ("getter", "setter"), [("get_state", "set_state"), ("state_dict", "load_state_dict")]
)
def test_a_method_that_gives_the_state_is_named(getter, setter, tmp_path):
    with MarkedModules(tmp_path) as modules:
        text = INSTALLED.format(getter=getter, setter=setter)
        message = refusal({"data": modules.load("loaders", text, installed=True).Batches()})
    assert f"In place of data, save what its {getter}() returns" in message
    assert setter in message and "skip=" not in message


class Trainer:
    def __init__(self):
        self.w, self.run = W, jax.jit(self.run)

    def run(self, x):
        return self.w * x


def test_skipping_an_attribute_that_hides_a_method_gives_a_file_that_loads():
    assert ckpt.loads(ckpt.dumps(Trainer(), skip=["run"]), trust=[Trainer]).w.tolist() == [0, 1, 2]
