"""`check`, `trust`, the manager's warning, and errors that say what to do."""

import ast
import dataclasses
import re
import statistics
import sys
import threading
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from support.crafted import MarkedModules, craft, name
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._io import writer


def schedule(step):
    print(step)  # so that it needs trust
    return 1 / step


def local_class():
    @dataclasses.dataclass
    class Local:
        value: int = 1

        def doubled(self):
            return 2 * self.value

    return Local


SCHEDULE, LOCAL = f"{__name__}:schedule", f"{__name__}:local_class.<locals>.Local"


def test_check_lists_all_that_stands_in_the_way():
    local = local_class()
    tree = {"w": jnp.ones(2), "lock": threading.Lock(), "f": schedule, "config": local()}
    report = ckpt.check(tree)
    assert not report.ok
    assert (list(report.refused), report.trust) == (["lock"], (SCHEDULE,))
    assert report.renames == {LOCAL: local}
    assert f"trust=['{__name__}'], rename={{'{LOCAL}': Local}}" in str(report)
    assert ckpt.check(tree, skip=["lock"], trust=[*report.trust, local]).ok
    with pytest.warns(ckpt.CheckpointWarning):
        data = ckpt.dumps(tree, skip=["lock"])
    assert ckpt.loads(data, trust=report.trust, rename=report.renames)["f"] is schedule


class Summed:
    def __init__(self, values):
        self.values = values

    def __getstate__(self):
        return {"values": self.values}

    def __setstate__(self, state):
        self.values = state["values"]
        self.values /= self.values.sum()
        if len(self.values) > 2:
            raise ValueError("too long")


def test_check_runs_hooks_that_need_values_and_changes_nothing(monkeypatch):
    monkeypatch.delattr(writer, "_append_blobs")
    good, bad = Summed(np.ones(2)), Summed(np.ones(3))
    assert ckpt.check(good, trust=[Summed]).ok
    assert good.values.tolist() == [1, 1]
    assert "too long" in ckpt.check({"bad": bad}, trust=[Summed]).refused["bad"]


def test_trust_lasts_for_the_process_or_for_a_block():
    with ckpt.trust(__name__):
        assert trip(schedule) is schedule
    with pytest.raises(ckpt.UntrustedError):
        trip(schedule)
    ckpt.trust(schedule)
    assert trip(schedule) is schedule


@pytest.mark.parametrize(
    ("entry", "error"), [(True, TypeError), ("*", ValueError), ("", ValueError)]
)
def test_there_is_no_trust_all(entry, error):
    with pytest.raises(error):
        ckpt.trust(entry)


def warnings_of_saving(manager, *trees):
    with warnings.catch_warnings(record=True) as caught, manager:
        warnings.simplefilter("always")
        for tree in trees:
            manager.save((manager.latest_step() or 0) + 1, tree)
    return [str(warning.message) for warning in caught]


def test_a_manager_warns_once_with_a_line_that_works(tmp_path):
    (message,) = warnings_of_saving(ckpt.Manager(tmp_path), {}, schedule, statistics.mean, schedule)
    trust = ast.literal_eval(re.search(r"Manager\(\.\.\., trust=(.*)\)", message)[1])
    manager = ckpt.Manager(tmp_path, trust=trust)
    assert manager.load() is schedule
    assert warnings_of_saving(manager, schedule) == []


def test_a_manager_is_quiet_after_a_load_that_had_what_it_needs(tmp_path):
    local = local_class()
    assert len(warnings_of_saving(ckpt.Manager(tmp_path), [schedule, local()])) == 1
    manager = ckpt.Manager(tmp_path, rename={LOCAL: local})
    assert warnings_of_saving(manager, manager.load(trust=[SCHEDULE])) == []


class Shape:
    def __init__(self, size):
        self.size, self.lock = size, threading.Lock()


class Square(Shape):
    pass


class Circle(Shape):
    pass


def test_a_codec_can_take_subclasses_and_the_nearest_wins():
    codec = {"to_state": lambda s: (type(s), s.size), "from_state": lambda s, _: s[0](s[1])}
    ckpt.register(Shape, **codec)
    with pytest.raises(ckpt.UnsupportedError):
        ckpt.dumps(Square(2))
    ckpt.register(Shape, **codec, subclasses=True)
    ckpt.register(Circle, to_state=lambda s: s.size, from_state=lambda size, _: Circle(-size))
    loaded = trip([Square(2), Circle(3)])
    assert [(type(shape), shape.size) for shape in loaded] == [(Square, 2), (Circle, -3)]
    with pytest.raises(ValueError, match="every kind of object"):
        ckpt.register(object, **codec, subclasses=True)


def test_the_error_offers_packages_but_never_the_standard_library():
    data = ckpt.dumps([schedule, statistics.mean, np.save])
    with pytest.raises(ckpt.UntrustedError, match=f"from numpy, statistics, {__name__}:") as caught:
        ckpt.loads(data)
    trust = ast.literal_eval(re.search(r"trust=(\[.*\])", str(caught.value))[1])
    assert trust == ["numpy:save", "statistics:mean", __name__]
    assert ckpt.loads(data, trust=trust)[0] is schedule


def test_the_error_says_that_a_package_is_not_editable(tmp_path):
    source = "import dataclasses\n@dataclasses.dataclass\nclass Config: pass"
    with MarkedModules(tmp_path) as marked:
        config = marked.load("mine", source, installed=True).Config()
        with pytest.raises(ckpt.UntrustedError, match="mine is installed and not editable"):
            trip(config)


def test_the_errors_say_where_a_name_is_defined(modules):
    modules.write("defining", "def act(x): print(x)")
    modules.write("importing", "from defining import act")
    with pytest.raises(ckpt.UntrustedError, match=r"\(defined in defining\)(?s:.*)\['defining'\]"):
        ckpt.loads(craft(name("importing:act")), trust=["importing"])
    with pytest.raises(ckpt.MismatchError, match="rename={'__main__:act': 'defining:act'}"):
        ckpt.loads(craft(name("__main__:act")))


def test_a_module_object_in_rename_is_trusted():
    data = craft(name("__main__:schedule"))
    assert ckpt.loads(data, rename={"__main__": sys.modules[__name__]}) is schedule


def test_the_name_of_a_script_grants_nothing(monkeypatch):
    monkeypatch.setattr("pyjaxckpt._objects.reflect.scripts.running_name", lambda: "statistics")
    with monkeypatch.context() as saving:
        saving.setattr(schedule, "__module__", "__main__")
        saving.setattr(schedule, "__qualname__", "mean")
        saving.setattr(sys.modules["__main__"], "mean", schedule, raising=False)
        data = ckpt.dumps(schedule)
    monkeypatch.undo()
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data, trust=["__main__", "__main__:mean"])
    assert caught.value.names == ("statistics:mean",)


def test_a_template_given_to_load_points_to_load_into(tmp_path):
    with pytest.raises(TypeError, match=r"load_into\(path, model\)"):
        ckpt.load(tmp_path / "model.jaxckpt", {"w": jnp.ones(2)})


def test_a_refactor_counts_when_the_load_itself_imports_it(modules):
    head = "import dataclasses, pyjaxckpt as ckpt\n"
    body = "@dataclasses.dataclass\nclass Config:\n  {}: int"
    data = ckpt.dumps(modules.write("settings", head + body.format("lr")).Config(3))
    modules.forget()
    modules.edit(
        "settings", f"{head}@ckpt.formerly(fields={{'lr': 'rate'}})\n{body.format('rate')}"
    )
    assert vars(ckpt.loads(data, trust=["settings"])) == {"rate": 3}


def test_a_load_names_the_module_or_the_script_to_import(modules, monkeypatch):
    source = "import dataclasses\n@dataclasses.dataclass\nclass Config:\n  lr: int"
    config = modules.write("trainer", source).Config
    from_module = ckpt.dumps(config(3))
    with monkeypatch.context() as saving:
        saving.setattr("pyjaxckpt._objects.reflect.scripts.running_name", lambda: "trainer")
        saving.setattr(config, "__module__", "__main__")
        saving.setattr(sys.modules["__main__"], "Config", config, raising=False)
        from_script = ckpt.dumps(config(3))
    modules.forget()
    modules.write("unrelated", source)  # a namesake must not hide the script
    with pytest.raises(ckpt.UntrustedError, match="has not imported trainer"):
        ckpt.loads(from_module)
    with pytest.raises(ckpt.MismatchError, match="If the script trainer is yours, import it"):
        ckpt.loads(from_script)
    import trainer

    assert ckpt.loads(from_module) == ckpt.loads(from_script) == trainer.Config(3)
