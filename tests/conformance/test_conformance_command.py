"""`pyjaxckpt conformance`, against adapters in processes of their own."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pyjaxckpt._cli.main import main
from pyjaxckpt._conformance.process import AdapterError, AdapterProcess

ROOT = Path(__file__).parents[2]
REFERENCE = [sys.executable, "-m", "pyjaxckpt._conformance.adapter"]
# It calls every file truncated, which passes C1, but for the statement that is put in.
SCRIPT = """
import json, sys, time
greeted = False
for line in sys.stdin:
    request = json.loads(line)
    if request["op"] == "hello":
        greeted = True
        print(json.dumps(%r), flush=True)
        continue
    assert greeted
    if "one-byte" in request["path"]:
        %s
    print('{"error": "truncated"}', flush=True)
"""
WRONG = """print('{"error": "magic", "message": "no <\\\\u001b[31m"}', flush=True); continue"""


def scripted(statement="pass", **hello):
    claims = {"name": "mine", "read": [], "write": None} | hello
    return [sys.executable, "-S", "-c", SCRIPT % (claims, statement)]


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(command, *options):
        code = main(["conformance", *map(str, options), "--", *command])
        captured = capsys.readouterr()
        return code, captured.out + captured.err

    return run


def test_the_reference_adapter_passes_through_a_pipe(run, tmp_path):
    code, said = run(
        REFERENCE, "--only", "*/valid/values/*", "--only", "D2", "--keep", tmp_path / "k"
    )
    assert code == 0 and said.endswith("PASSED\n") and "not run:" in said
    assert (tmp_path / "k/write/valid/values/string-not-ascii.jaxckpt").is_file()


def test_a_failure_cites_its_rule_in_every_report(run, tmp_path):
    as_json, as_xml = tmp_path / "report.json", tmp_path / "report.xml"
    code, said = run(scripted(WRONG), "--only", "C1", "--json", as_json, "--junit", as_xml)
    assert code == 1 and said.startswith("C1: A file MUST NOT end inside a preamble")
    assert "FAIL read/invalid/C1/one-byte [C1]" in said and "\x1b" not in said
    assert "expected the error truncated, and got the error magic" in said
    report = json.loads(as_json.read_bytes())
    assert report["passed"] is False and report["counts"] == {"passed": 3, "failed": 1}
    assert [test["rules"] for test in report["tests"] if test["status"] == "failed"] == [["C1"]]
    suite = ElementTree.parse(as_xml).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "1")
    assert suite.find("testcase[@name='one-byte']/failure").text.startswith("C1: ")


def test_refusals_count_apart_and_valid_cases_fail_under_their_topic(run, tmp_path):
    refuse = (
        """print(json.dumps({"error": "feature", "message": "ab" * 140}), flush=True); continue"""
    )
    command = scripted(refuse)
    command[-1] = command[-1].replace('"one-byte" in', '"valid" in')
    only = ("--only", "*/valid/features/unused-source", "--only", "*/valid/bytes/one")
    code, said = run(command, *only, "--json", tmp_path / "report.json")
    assert code == 1 and said.startswith("Valid cases: bytes\n  FAIL read/valid/bytes/one")
    assert "1 failed, 1 refused as undeclared" in said and "passed" not in said
    assert max(map(len, said.splitlines())) < 160
    counts = json.loads((tmp_path / "report.json").read_bytes())["counts"]
    assert counts == {"refused": 1, "failed": 1}


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("sys.exit('out of luck')", "stopped (exit status 1); its stderr ends: out of luck"),
        ("print('debugging', flush=True)", "not a JSON object: 'debugging'"),
        ("time.sleep(600)", "gave no answer in 3 s"),
    ],
    ids=["crash", "noise", "hang"],
)
def test_a_broken_adapter_fails_one_case_and_the_run_goes_on(statement, said, run):
    code, output = run(scripted(statement), "--only", "C1", "--timeout", 3)
    assert code == 1 and said in output and "3 passed, 1 failed" in output


def test_an_adapter_that_never_reads_cannot_block_the_runner():
    deaf = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    with AdapterProcess(deaf, 0.2) as adapter, pytest.raises(AdapterError, match="no answer"):
        adapter.ask({"op": "hello", "more than a pipe holds": "x" * (1 << 20)})


def test_known_failures_must_fail_and_must_exist(run, tmp_path):
    known = tmp_path / "known.txt"
    known.write_text("# to do\n\nread/invalid/C1/one-byte  # short files\n")
    options = ("--only", "C1", "--known-failures", known)
    code, said = run(scripted(WRONG), *options)
    assert code == 0 and "3 passed, 1 known failure" in said
    code, said = run(scripted(), *options)
    assert code == 1 and "1 unexpected pass" in said and "take it off the list" in said
    known.write_text("read/invalid/C1/two-bytes\n")
    code, said = run(scripted(), *options)
    assert code == 2 and "two-bytes, which is not a test" in said


@pytest.mark.parametrize(
    ("command", "options", "code", "said"),
    [
        ([], [], 2, "name the adapter"),
        (["./no-such-adapter"], [], 2, "No such file"),
        (scripted(), ["--only", "Q9"], 2, "matches no test"),
        (scripted(), ["--timeout", "0"], 2, "positive"),
        (scripted(), ["--json", "no/such/report.json"], 2, "directory does not exist"),
        (scripted(), ["--keep", ROOT], 2, "exists"),
        (scripted(read=None), [], 1, "neither reads nor writes"),
        (scripted(read="all"), [], 1, "the answer to hello"),
    ],
)
def test_a_run_that_cannot_start_says_why(command, options, code, said, run):
    found, output = run(command, *options)
    assert found == code and said in output


def test_a_claim_that_the_suite_does_not_know_is_only_mentioned(run):
    code, said = run(scripted(read=["gzip"], build=["resnet"]), "--only", "C1")
    assert code == 0 and "unknown to this suite: gzip, resnet" in said


def test_the_table_counts_each_feature_at_each_level(run, tmp_path):
    table = tmp_path / "table.md"
    command = scripted(WRONG, name="<mine>|", read=["planes"])
    run(command, "--only", "C1", "--only", "read/valid/planes/*", "--table", table)
    title, _, header, _, core, planes = table.read_text().splitlines()
    assert title.startswith(r"\<mine\>\| fails the conformance suite")
    assert (header, core) == ("| Feature | Read |", "| `core` | 3 of 5 |")
    assert re.fullmatch(r"\| `planes` \| 0 of \d+ \|", planes)


def test_help_imports_nothing_heavy():
    script = "import sys, pyjaxckpt._cli.conformance; print({'numpy', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"set()"


def test_the_guide_gets_as_far_as_it_says(run, tmp_path):
    guide = (ROOT / "conformance/README.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"^```python\n(.*?)^```", guide, re.M | re.S)
    (printed,) = re.findall(r"^```text\n(.*?)^```", guide, re.M | re.S)
    (tmp_path / "adapter.py").write_text(script)
    command = [sys.executable, str(tmp_path / "adapter.py")]
    code, said = run(command)
    assert code == 0 and re.sub("[0-9]+", "N", said) == re.sub("[0-9]+", "N", printed)
