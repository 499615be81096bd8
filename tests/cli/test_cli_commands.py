import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import written_graphs as written

import pyjaxckpt as ckpt

COMMAND = [sys.executable, "-m", "pyjaxckpt"]
READERS = [["show"], ["show", "--json"], ["show", "--html"], ["verify"], ["manifest"]]


@pytest.fixture
def model(tmp_path):
    tree = {name: np.arange(100.0) + i for i, name in enumerate(["first", "second", "third"])}
    ckpt.save(tmp_path / "model", tree, metadata={"note": "héllo"})
    return tmp_path / "model"


@pytest.mark.parametrize(
    "command", ["", "show", "verify", "diff", "manifest", "convert", "conformance"]
)
def test_help_has_examples(cli, command):
    result = cli(*command.split(), "--help")
    assert result.code == 0 and f"  pyjaxckpt {command}" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: COMMAND"),
        ("frobnicate", "invalid choice"),
        ("show absent", "absent: No such file"),
        ("manifest absent", "absent: No such file"),
        ("diff model absent", "absent: No such file"),
        ("convert absent out.npz", "absent"),
        ("show nonsense://a/b", "nonsense"),
        ("show memory://absent", "absent"),
        ("show model --select frist", "has: first"),
        ("show model --select a..b", "not a tree path"),
        ("show model --depth -1", "number of levels"),
        ("show model -o page.html", "goes with --html"),
        ("show model --html --json", "not allowed with"),
        ("show model --html -o model", "is not an .html file"),
        ("diff model model --atol nan", "not a number"),
    ],
)
def test_mistakes(cli, model, arguments, message):
    result = cli(*arguments.split())
    assert (result.code, result.out) == (2, "") and message in result.err
    ckpt.verify(model)


@pytest.mark.parametrize("command", [*READERS, ["diff", "model"]], ids=" ".join)
def test_a_cut_off_file(cli, model, command):
    model.with_name("cut").write_bytes(model.read_bytes()[:-5])
    result = cli(*command, "cut")
    assert result.code == 1 and "cut: the file is cut off" in result.out + result.err


def test_verify_names_each_damaged_array(cli, model, damage):
    assert cli("verify", model)[:2] == (0, f"ok      {model}\n")
    damage(model, "first", "third")
    result = cli("verify", model)
    assert result.code == 1
    assert "- first:" in result.out and "- third:" in result.out and "second" not in result.out


def test_verify_goes_on_after_a_failure(cli, model, damage):
    ckpt.save("whole", 1)
    damage(model, "first")
    result = cli("verify", "--json", model, "absent", "whole")
    assert result.code == 2
    found = [(entry["ok"], entry["code"]) for entry in result.json]
    assert found == [(False, "checksum"), (False, "missing"), (True, None)]


def test_manifest(cli, model):
    manifest = cli("manifest", model).json
    assert [array["path"] for array in manifest["arrays"]] == ["first", "second", "third"]
    assert manifest["metadata"] == {"note": "héllo"}


def test_convert_is_a_command(cli, model):
    assert cli("convert", model, "out.npz").code == 0
    with np.load("out.npz") as arrays:
        assert arrays["third"][0] == 2


@pytest.mark.parametrize("command", [*READERS, ["show", "--all"], ["diff", "model"]], ids=" ".join)
def test_no_control_reaches_the_terminal(cli, model, command):
    result = cli(*command, written.write_odd_text(model.with_name("odd")))
    assert result.out and result.out.replace("\n", "").isprintable()
    assert "\nforged" not in result.out


def test_escaping_leaves_the_manifest_the_same(cli, tmp_path):
    text = written.MARKUP + written.CONTROLS
    assert cli("manifest", written.write_odd_text(tmp_path / "a")).json["metadata"] == {text: text}


def test_a_terminal_gets_colour_and_no_markup(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm"})
    out = cli("show", written.write_odd_text(tmp_path / "a")).out
    assert "\x1b[32m  float64[3]\x1b[0m" in out and written.MARKUP in out
    assert "\x1b]" not in out and "\x1b[2J" not in out
    assert "-o page.html" in cli("show", "--html", "a").err


def test_show_starts_light_and_prints_in_any_encoding(model):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "show", model],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "`- third  float64[100]" in result.stdout and "h\\xe9llo" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "msgspec" in imported and not {"jax", "rich"} & imported


def test_a_closed_pipe_is_quiet(tmp_path):
    ckpt.save(tmp_path / "a", list(range(50_000)))
    command = [*COMMAND, "show", "--all", tmp_path / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_deep_and_doubling_graphs_under_a_cap(tmp_path):
    for name, value in [("a", 1.0), ("b", 2.0)]:
        written.write_chain(tmp_path / f"deep-{name}", value)
        written.write_doubling(tmp_path / f"doubling-{name}", np.full(2, value))
        written.write_doubling(tmp_path / f"numbers-{name}", int(value))
    script = """if True:
        import contextlib, io, json, resource
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        from pyjaxckpt._cli.main import main
        for kind in ["deep", "doubling", "numbers"]:
            a, b = f"{kind}-a", f"{kind}-b"
            shows = [["show", a, option] for option in ["--all", "--json", "--html"]]
            for argv in [["show", a], *shows, ["verify", a], ["diff", a, a], ["diff", a, b]]:
                with contextlib.redirect_stdout(io.StringIO()) as out:
                    code = main(argv)
                print(json.dumps([code, len(out.getvalue())]))
    """
    options = {"cwd": tmp_path, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
    printed = subprocess.check_output([sys.executable, "-c", script], **options)
    codes, sizes = zip(*map(json.loads, printed.splitlines()))
    assert codes == (0, 0, 0, 0, 0, 0, 1) * 3 and max(sizes) < 200_000
