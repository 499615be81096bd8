"""A save or a load leaves the collector and the warning filters to the program."""

import gc
import warnings

import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._runtime.gc_pause import deferred_collection

pytestmark = pytest.mark.core


@pytest.fixture(autouse=True)
def collector_restored():
    was_enabled, thresholds = gc.isenabled(), gc.get_threshold()
    yield
    (gc.enable if was_enabled else gc.disable)()
    gc.set_threshold(*thresholds)


def collector():
    return gc.isenabled(), gc.get_threshold()


class Hooked:
    pass


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_hooks_imports_and_io_see_the_collector_as_it_was(tmp_path, modules, switch):
    seen = []

    def look(*_):
        seen.append(collector())

    switch()
    before = collector()
    ckpt.register(Hooked, to_state=look, from_state=look)
    lazy = modules.write(
        "lazy", "import gc\nSEEN = gc.isenabled(), gc.get_threshold()\ndef f(): pass"
    )
    ckpt.save(tmp_path / "a", [Hooked(), np.ones(3), lazy.f], progress=look)
    modules.forget()
    function = ckpt.load(tmp_path / "a", trust=["lazy"], progress=look)[2]
    assert [*seen, function.__globals__["SEEN"], collector()] == [before] * 6


def test_what_the_program_sets_during_a_pause_stays():
    gc.enable()
    with deferred_collection():
        assert gc.isenabled()
        gc.disable()
        gc.set_threshold(1234, 5, 6)
    assert (gc.isenabled(), gc.get_threshold()[:2]) == (False, (1234, 5))


def test_a_pause_defers_collection_and_ends():
    gc.enable()
    before, started = collector(), gc.get_stats()[0]["collections"]
    with deferred_collection(), deferred_collection():
        kept = [[] for _ in range(20_000)]
        assert gc.get_stats()[0]["collections"] <= started + 1
    assert kept and collector() == before


def test_reading_a_lambda_s_source_warns_of_nothing_and_keeps_the_filters(modules):
    with pytest.warns(SyntaxWarning):
        noisy = modules.write("noisy", "def old(x): return x is 1\nf = [lambda x: 1 if x else 2]")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        filters, before = warnings.filters, list(warnings.filters)
        assert ckpt.loads(ckpt.dumps(noisy.f))[0](0) == 2
        assert warnings.filters is filters and filters == before


class Stateful:
    def __getstate__(self):
        return {"at_save": collector()}

    def __setstate__(self, state):
        vars(self).update(state, at_load=collector())


def test_state_hooks_see_the_collector_as_it_was():
    before = collector()
    loaded = ckpt.loads(ckpt.dumps([Stateful()]), trust=[Stateful])[0]
    assert (loaded.at_save, loaded.at_load, collector()) == (before,) * 3
