"""A file with source loads and computes the same where its author's modules are gone."""

import importlib
import io
import re
import runpy
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from source_cases import HEADER, ONE_MODULE, PACKAGES, REFUSED
from support import frozen_files
from support.crafted import with_source

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._source import namespaces

PROGRAMS = {name: {"lab": HEADER + textwrap.dedent(text)} for name, text in ONE_MODULE.items()}
PROGRAMS |= PACKAGES


@pytest.fixture(autouse=True)
def nothing_has_run_yet():
    yield
    while namespaces._LOADED:
        namespaces._LOADED.popitem()[1].discard()


def build(modules, texts):
    for name, text in texts.items():
        modules.edit(name, text)
    return importlib.import_module(next(iter(texts))).build()


def lab(modules, text):
    return modules.write("lab", HEADER + textwrap.dedent(text))


def source_of(data):
    return ckpt.info(io.BytesIO(data)).source


def load(data, **options):
    return ckpt.load_with_source(io.BytesIO(data), source_of(data).digest, **options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_computes_the_same_without_the_modules(modules, tmp_path, capsys, monkeypatch, name):
    tree = build(modules, PROGRAMS[name])
    data = ckpt.dumps(tree, source=True)
    expected = tree(2.0)
    assert b"dummy-secret" not in data
    path = str(tmp_path / "model.jaxckpt")
    (tmp_path / "model.jaxckpt").write_bytes(data)
    assert main(["source", path]) == main(["source", path, "--diff"]) == 0
    assert "dummy-secret" not in capsys.readouterr().out.rpartition("digest:")[2]

    modules.remove(*PROGRAMS[name])
    loaded = load(data)
    assert loaded(2.0) == expected
    assert not sys.modules.keys() & PROGRAMS[name].keys()
    again = ckpt.dumps(loaded)
    assert source_of(again) == source_of(data)
    assert ckpt.info(io.BytesIO(again)).names == ckpt.info(io.BytesIO(data)).names
    assert b"_pyjaxckpt_source" not in again
    assert load(again)(2.0) == expected

    assert main(["source", path, "-o", str(tmp_path / "code")]) == 0
    monkeypatch.syspath_prepend(tmp_path / "code")
    written = [importlib.import_module(module) for module in source_of(data).modules]
    assert ckpt.load(path, trust=written)(2.0) == expected


@pytest.mark.parametrize("message", REFUSED)
def test_a_text_that_would_not_stand_alone_is_refused(modules, message):
    with pytest.raises(ckpt.UnsupportedError, match=message):
        ckpt.dumps(lab(modules, REFUSED[message]).build(), source=True)


NET = """
    GAIN = {gain}  # from the paper
    TABLE = jnp.arange(3.0) * {table}

    class Net(eqx.Module):
        w: jax.Array

        def __call__(self, x):
            # Kept as it was written.
            return GAIN*self.w {sign} x + TABLE[1]

    def set_gain(gain):
        global GAIN
        GAIN = gain

    if __name__ == "__main__":
        train(token="dummy-secret")
"""


def net(modules, gain=2.0, sign="+", table=0):
    return lab(modules, NET.format(gain=gain, sign=sign, table=table)).Net(jnp.array(3.0))


def test_the_text_is_the_authors_own(modules):
    assert source_of(ckpt.dumps(net(modules), source=True)).modules == {
        "lab": textwrap.dedent("""\
            import equinox as eqx
            import jax

            GAIN = 2.0  # from the paper
            TABLE = __stored__(0)  # as it was at the save


            class Net(eqx.Module):
                w: jax.Array

                def __call__(self, x):
                    # Kept as it was written.
                    return GAIN*self.w + x + TABLE[1]
        """)
    }


def test_the_old_model_runs_beside_todays_and_both_are_saved_together(modules):
    data = ckpt.dumps(net(modules), source=True)
    today = net(modules, sign="*")
    old = load(data)
    assert (old(5), today(5), type(today)) == (11, 30, sys.modules["lab"].Net)
    assert jax.hessian(lambda x: old(x) ** 2)(1.0) == 2
    for source in (False, True):
        both = load(ckpt.dumps([old, today], source=source))
        assert [model(5) for model in both] == [11, 30]
        assert (type(both[1]) is type(today)) != source
    with pytest.warns(ckpt.CheckpointWarning, match="(?s)lab:Net.__call__.*load_with_source"):
        assert ckpt.loads(data)(5) == 30


def test_one_digest_means_one_set_of_classes_and_covers_the_values(modules):
    first, second = (ckpt.dumps([net(modules), step], source=True) for step in (1, 2))
    other = ckpt.dumps([net(modules, table=1)], source=True)
    assert type(load(first)[0]) is type(load(second)[0]) is not type(load(other)[0])
    assert source_of(first).modules == source_of(other).modules
    assert (load(first)[0](5), load(other)[0](5)) == (11, 12)


def test_a_global_that_is_set_after_the_load_is_saved_as_it_is_now(modules):
    model = net(modules)
    loaded, set_gain = load(
        ckpt.dumps([model, sys.modules["lab"].set_gain, model.__call__], source=True)
    )[:2]
    set_gain(4.0)
    assert load(ckpt.dumps(loaded))(5) == loaded(5) == 17


def test_editing_the_file_does_not_disturb_a_job(modules, tmp_path):
    model = net(modules)
    modules.edit("lab", "this is not Python")
    with ckpt.Manager(tmp_path / "run", source=True) as manager:
        for step in range(3):
            manager.save(step, {"model": model, "step": step})
    modules.remove("lab")
    data = (tmp_path / "run" / "step-00000002.jaxckpt").read_bytes()
    assert load(data)["model"](5) == 11


def test_an_edited_text_is_never_stored_for_the_one_that_ran(modules, monkeypatch):
    monkeypatch.setattr("pyjaxckpt._runtime.source_texts.remember", lambda file, text: None)
    model = net(modules)
    modules.edit("lab", HEADER + "\n\n" + textwrap.dedent(NET.format(gain=7.0, sign="+", table=0)))
    assert load(ckpt.dumps(model, source=True))(5) == 11
    modules.edit("lab", HEADER + textwrap.dedent(NET.format(gain=2.0, sign="-", table=0)))
    with pytest.raises(ckpt.UnsupportedError, match="edited after it had run"):
        ckpt.dumps(model, source=True)


def test_it_survives_convert_average_and_stand_ins(modules, tmp_path):
    paths = [str(tmp_path / name) for name in ("a.jaxckpt", "a.json", "b.jaxckpt", "c.jaxckpt")]
    ckpt.save(paths[0], {"model": net(modules, table=1), "step": 1}, source=True)
    source = ckpt.info(paths[0]).source
    modules.remove("lab")
    assert main(["convert", *paths[:2]]) == 0
    assert main(["convert", *paths[1:3], "--select", "model", "--dtype", "bfloat16"]) == 0
    assert ckpt.load_with_source(paths[2], source.digest)(5) == 12
    assert main(["average", paths[0], paths[0], "-o", paths[3]]) == 0
    assert ckpt.load_with_source(paths[3], source.digest)["model"](5) == 12
    assert ckpt.dumps(ckpt.load(paths[0], stand_ins=True)) == (tmp_path / "a.jaxckpt").read_bytes()
    assert list(ckpt.load_arrays(paths[0])) == ["model.w"]


def test_load_options_apply(modules):
    data = ckpt.dumps({"model": net(modules)}, source=True)
    model = load(data, select="model", arrays="numpy", replace={"model.w": np.float32(1)})
    assert model(5) == 7
    assert isinstance(load(data, arrays="lazy")["model"].w, ckpt.LazyArray)


def test_a_tree_with_none_of_the_users_code_has_no_source():
    data = ckpt.dumps([jax.nn.relu], source=True)
    assert source_of(data) is None
    assert ckpt.load_with_source(io.BytesIO(data)) == [jax.nn.relu]
    with pytest.raises(ckpt.UntrustedError, match="no source"):
        ckpt.load_with_source(io.BytesIO(data), "0" * 64)


def test_the_digest_trusts_the_source_and_no_other_name(modules):
    module = lab(modules, "import statistics\nHELD = [1]\ndef f(): return HELD")
    module.HELD.append(module.statistics.median)
    in_tree = ckpt.dumps([module.statistics.mean, module.f], source=True)
    for trust, lacking in [([], "median"), (["statistics:median"], "mean")]:
        with pytest.raises(ckpt.UntrustedError) as caught:
            load(in_tree, trust=trust)
        assert caught.value.names == (f"statistics:{lacking}",)
    assert load(in_tree, trust=["statistics"])[1]()[1]([1, 2, 9]) == 2


@pytest.fixture
def marker(tmp_path):
    """A first module that leaves a trace if it is run."""
    return ["first", f"open({str(tmp_path / 'ran')!r}, 'w').close()"]


def test_only_load_with_source_runs_it_and_only_under_its_digest(tmp_path, marker):
    path = tmp_path / "my model.jaxckpt"
    path.write_bytes(with_source([marker]))
    digest = ckpt.info(path).source.digest
    ckpt.load(path, trust=["first", "__main__"], stand_ins=True)
    ckpt.verify(path)
    for arguments in (
        ["show"],
        ["source"],
        ["source", "--diff"],
        ["source", "-o", str(tmp_path / "o")],
    ):
        main([*arguments, str(path)])
    for wrong in (None, "", digest[:31], digest[1:], digest + "0", "0" * 64):
        with pytest.raises(ckpt.UntrustedError, match="pyjaxckpt source '.*my model") as caught:
            ckpt.load_with_source(path, wrong)
        assert caught.value.digest == digest
    assert not (tmp_path / "ran").exists()
    assert ckpt.load_with_source(path, f" {digest[:32].upper()}\n") is None
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        *((name, "", "would shadow") for name in ("os", "jax.numpy", "pyjaxckpt", "sitecustomize")),
        *((name, "", "no module's name") for name in ("../up", "/etc/a", "a..b", "a.__init__", "")),
        ("a" * 201, "", "limit of 200"),
        ("first", "", "the same name"),
        ("huge", "#" * (1 << 21), "limit"),
        ("deep", "x = " + "-" * 100_000 + "1", "nested too deeply"),
        ("long", "x = 1" + " + 1" * 100_000, "nested too deeply"),
        ("brackets", "(" * 1000 + ")" * 1000, "not valid"),
        ("null", "x = 1\0", "not valid"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_source_is_refused_before_any_of_it_runs(
    tmp_path, marker, capsys, name, text, message
):
    path = tmp_path / "bad.jaxckpt"
    path.write_bytes(with_source([marker, [name, text]]))
    with pytest.raises(ckpt.CheckpointError, match=message):
        ckpt.load_with_source(path, ckpt.info(path).source.digest)
    assert main(["source", str(path), "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


def test_a_module_that_fails_is_named_and_leaves_nothing_behind():
    data = with_source([["good", ""], ["needy", "import absent_library"]])
    with pytest.raises(ckpt.MismatchError, match="needy failed.*absent_library"):
        load(data)
    assert not [name for name in sys.modules if name.startswith("_pyjaxckpt_source")]


def test_what_is_shown_is_what_runs(tmp_path, capsys):
    text = "# coding: utf-7\na = '\x1b[2K\u202e</script>[bold]'  # note\rb = 2\n# +AAo-c = 3\n"
    path = tmp_path / "sly.jaxckpt"
    path.write_bytes(with_source([["sly", text]]))
    assert main(["source", str(path)]) == 0
    shown = "   2  a = '\\x1b[2K\\u202e</script>[bold]'  # note\\r\n   3  b = 2\n"
    assert shown in capsys.readouterr().out
    page = ckpt.info(path)._repr_html_()
    assert "\\u202e&lt;/script&gt;" in page
    assert main(["source", str(path), "-o", str(tmp_path / "out")]) == 0
    scope = runpy.run_path(str(tmp_path / "out" / "sly.py"))
    assert ("b" in scope, "c" in scope) == (True, False)


def test_the_commands_show_and_compare_code(modules, tmp_path, capsys):
    paths = [str(tmp_path / name) for name in "ab"]
    ckpt.save(paths[0], net(modules), source=True)
    ckpt.save(paths[1], net(modules, sign="*"))
    assert main(["show", paths[0]]) == 0
    shown = capsys.readouterr().out
    assert "lab:Net.__call__" in shown and ckpt.info(paths[0]).source.digest in shown
    assert main(["diff", *paths]) == 1
    assert re.search("code +lab:Net.__call__ ", capsys.readouterr().out)
    modules.edit("lab", HEADER + textwrap.dedent(NET.format(gain=2.0, sign="*", table=0)) + "1 / 0")
    assert main(["source", paths[0], "--diff"]) == 1
    changed = [line for line in capsys.readouterr().out.split("\n") if line[:2] in ("- ", "+ ")]
    assert [line.split()[3] for line in changed] == ["+", "*"]
    assert main(["source", paths[1]]) == 1
    assert "source=True" in capsys.readouterr().err


def test_the_digest_is_the_one_that_the_specification_gives():
    data = with_source([["paper", "def double(x):\n    return 2 * x\n"]])
    assert f"`{source_of(data).digest}`" in (Path(__file__).parents[2] / "SPEC.md").read_text()


def test_the_frozen_file_runs_and_its_fingerprints_still_fit(modules):
    path = frozen_files.ROOT / "format-1-source" / "net.jaxckpt"
    assert ckpt.load_with_source(path, "927681fc44a9a253e5d8cbdcacd867ed")(5) == 12
    net(modules, table=1)
    assert ckpt.load(path)(5) == 12
    net(modules, table=2)
    with pytest.warns(ckpt.CheckpointWarning, match="lab:TABLE"):
        ckpt.load(path)
