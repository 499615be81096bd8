"""The cases are complete, well formed and reproducible, and the reference passes them."""

import ast
import json
import re
from pathlib import Path

import jsonschema
import pytest

from conformance.generator.index import generate
from pyjaxckpt._conformance import adapter, checks, objects
from pyjaxckpt._conformance.suite import FEATURES, cases_directory
from pyjaxckpt._format import dtypes
from pyjaxckpt._format.graph import expressions, leaf_codecs, nodes

ROOT = Path(__file__).parents[2]
CASES = ROOT / "conformance/cases"


def files_under(directory):
    found = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in found}


def test_the_generator_makes_the_very_files_that_are_checked_in():
    made, kept = generate(), files_under(CASES)
    stale = sorted(name for name in made | kept if made.get(name) != kept.get(name))
    assert not stale, "run: python -m conformance.generator"
    assert sum(map(len, kept.values())) < 1_400_000


def test_the_generator_shares_no_code_with_the_package():
    imported = set()
    for path in (ROOT / "conformance/generator").glob("*.py"):
        for statement in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(statement, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in statement.names}
            elif isinstance(statement, ast.ImportFrom) and not statement.level:
                imported.add(statement.module.partition(".")[0])
    assert "xxhash" in imported and not imported & {"pyjaxckpt", "numpy", "msgspec", "zstandard"}


def test_every_must_has_a_case_that_breaks_it(suite):
    spec = (ROOT / "SPEC.md").read_text(encoding="utf-8")
    musts = [line for line in spec.splitlines() if "MUST" in line]
    codes = dict(re.match(r"- \*\*(\w+)\*\* `(\w+)`", line).groups() for line in musts)
    assert {(case.rules[0], case.error) for case in suite.cases if case.error} == set(codes.items())
    assert {rule for case in suite.cases for rule in case.rules} == set(codes)


def test_there_are_enough_cases_and_no_two_are_the_same(suite):
    assert sum(bool(case.expected) for case in suite.cases) >= 150
    assert sum(bool(case.error) for case in suite.cases) >= 250
    seen = {}
    for case in suite.cases:
        assert bool(case.expected) != bool(case.error)
        path = CASES / case.file
        content = path.read_bytes() if path.is_file() else sorted(files_under(path).items())
        if path.name == "manifest.jaxckpt":
            content = (content, "beside", sorted(files_under(path.parent)))
        assert seen.setdefault(repr((content, case.expand)), case.id) == case.id


def test_valid_cases_use_all_that_the_format_has(suite):
    values = [case.value() for case in suite.cases if case.expected]
    every_node = [node for value in values for node in value["graph"]["nodes"]]
    assert {node["kind"] for node in every_node} == {
        kind.__struct_config__.tag for kind in nodes.KINDS
    }
    assert {node["codec"] for node in every_node if "codec" in node} == set(leaf_codecs.FIELDS)
    assert {array["dtype"] for value in values for array in value["arrays"]} == set(
        dtypes.ITEM_BYTES
    )
    assert set(re.findall(r'"op": "(\w+)"', json.dumps(every_node))) == set(expressions.OPERATORS)
    assert {name for case in suite.cases if case.expected for name in case.features} > set(FEATURES)
    assert set(objects.USES) <= {case.id for case in suite.cases}


def test_expected_values_follow_the_published_schema(suite):
    schema = json.loads((ROOT / "schema/text.schema.json").read_bytes())
    validator = jsonschema.Draft202012Validator(schema)
    for case in suite.cases:
        if case.expected and not case.id.startswith("valid/limits/"):
            validator.validate(case.value())


def test_a_checkout_finds_the_cases():
    assert (cases_directory() / "index.json").read_bytes() == (CASES / "index.json").read_bytes()


@pytest.mark.parametrize("level", ["arrays", "read", "write", "load", "build"])
@pytest.mark.slow
def test_the_reference_passes(level, suite, tmp_path):
    claims = checks.greet(adapter.answer)
    owed = [c for c in checks.checks_for(suite, claims) if c.level == level and not c.case.large]
    # Cases with no file are made as they run, which is slow. The tests marked `node` run them all.
    quick = ("break-even", "one-hidden-layer", "one-parameter")
    owed = [check for check in owed if check.case.file or check.id.endswith(quick)]
    found = {check.id: checks.problem(check, claims, adapter.answer, tmp_path) for check in owed}
    assert found and {name: problem for name, problem in found.items() if problem} == {}
