"""The outcome of a run: as a summary, a Markdown table, JSON and JUnit XML."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from .._runtime.display import one_line
from .._version import __version__
from .checks import Check, Claims, unknown_claims
from .suite import FEATURES, TEXT, TEXT_FEATURES

_SHOWN_PER_GROUP = 5
_LONG_WORD = re.compile(r"(\S{50})\S{20,}(\S{20})")


class Result(NamedTuple):
    check: Check
    problem: str | None
    is_known: bool
    seconds: float
    undeclared: list[str]

    @property
    def status(self) -> str:
        if self.is_known:
            return "known failure" if self.problem else "unexpected pass"
        if self.problem:
            return "failed"
        return "refused" if self.undeclared else "passed"

    @property
    def is_bad(self) -> bool:
        return bool(self.problem) != self.is_known

    @property
    def message(self) -> str:
        if self.is_known and not self.problem:
            return "it passes now: take it off the list of known failures"
        if self.status == "refused":
            return f"rightly refused, as {self.undeclared[0]} is not declared"
        return one_line(_LONG_WORD.sub(r"\1...\2", " ".join((self.problem or "").split())), 800)


class Report(NamedTuple):
    claims: Claims
    results: list[Result]
    not_run: int
    rules: dict[str, str]

    @property
    def passed(self) -> bool:
        return not any(result.is_bad for result in self.results)


def summary(report: Report, everything: bool) -> Iterator[str]:
    for heading, failures in _groups(report).items():
        yield heading
        shown = failures if everything else failures[:_SHOWN_PER_GROUP]
        for result in shown:
            yield f"  FAIL {result.check.id} [{' '.join(result.check.case.rules)}]"
            yield f"       {result.message}"
        if len(failures) > len(shown):
            yield f"  and {len(failures) - len(shown)} more (--verbose lists them)"
        yield ""
    yield one_line(report.claims.name, 100)
    for level, features in (
        ("arrays", report.claims.read_arrays),
        ("read", report.claims.read),
        ("write", report.claims.write),
        ("load", None),
        ("build", None),
    ):
        counts = Counter(r.status for r in report.results if r.check.level == level)
        if counts:
            claimed = "" if features is None else f" ({', '.join(['core', *features])})"
            told = ", ".join(f"{n} {status}" for status, n in counts.most_common())
            yield f"  {level}{claimed}: {told.replace('refused', 'refused as undeclared')}"
    if report.claims.build is None and any(r.check.level == "load" for r in report.results):
        yield "  build: not declared, so no model was written from a description"
    unknown = unknown_claims(report.claims)
    if unknown:
        yield f"  declared, but unknown to this suite: {one_line(', '.join(unknown), 200)}"
    if report.not_run:
        yield f"  not run: {report.not_run} (see --large, --objects and --only)"
    yield "PASSED" if report.passed else "FAILED"


def _groups(report: Report) -> dict[str, list[Result]]:
    """Failures by heading. A valid case breaks no rule, so it goes under its topic."""
    by_topic: defaultdict[str, list[Result]] = defaultdict(list)
    by_rule: dict[str, list[Result]] = {rule: [] for rule in report.rules}
    for result in report.results:
        case = result.check.case
        if result.is_bad and case.error:
            by_rule[case.rules[0]].append(result)
        elif result.is_bad:
            by_topic[f"Valid cases: {case.topic.removeprefix('valid/')}"].append(result)
    broken = {f"{rule}: {report.rules[rule]}": found for rule, found in by_rule.items() if found}
    return by_topic | broken


def as_table(report: Report) -> bytes:
    """Count the passed tests of each feature at each level, as Markdown for a README."""
    levels = list(dict.fromkeys(result.check.level for result in report.results))
    name = re.sub(r"([^\w .,-])", r"\\\1", one_line(report.claims.name, 100))
    outcome = "passes" if report.passed else "fails"
    left_out = f" {report.not_run} slow or optional tests were not run." if report.not_run else ""
    lines = [
        f"{name} {outcome} the conformance suite of pyjaxckpt {__version__}.{left_out}",
        "",
        f"| Feature | {' | '.join(level.capitalize() for level in levels)} |",
        "|---" * (len(levels) + 1) + "|",
    ]
    for feature in ("core", *FEATURES, TEXT, TEXT_FEATURES):
        cells = [_cell(report, level, feature) for level in levels]
        if any(cells):
            lines.append(f"| `{feature}` | {' | '.join(cells)} |")
    return "\n".join([*lines, ""]).encode()


def _cell(report: Report, level: str, feature: str) -> str:
    """A refusal by name counts for the core, whose rule it is."""
    results = [
        result
        for result in report.results
        if result.check.level == level
        and feature in (["core"] if result.undeclared else result.check.features or ["core"])
    ]
    passed = sum(not result.problem for result in results)
    return f"{passed} of {len(results)}" if results else ""


def as_json(report: Report) -> bytes:
    document = {
        "name": report.claims.name,
        "read": report.claims.read,
        "write": report.claims.write,
        "read_arrays": report.claims.read_arrays,
        "build": report.claims.build,
        "passed": report.passed,
        "counts": Counter(result.status for result in report.results),
        "not_run": report.not_run,
        "tests": [
            {
                "id": result.check.id,
                "rules": result.check.case.rules,
                "status": result.status,
                "message": result.message,
                "seconds": round(result.seconds, 4),
            }
            for result in report.results
        ],
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def as_junit(report: Report) -> bytes:
    suite = ElementTree.Element("testsuite", name=one_line(report.claims.name, 100))
    for result in report.results:
        group, _, name = result.check.id.rpartition("/")
        test = ElementTree.SubElement(
            suite,
            "testcase",
            classname=group.replace("/", "."),
            name=name,
            time=f"{result.seconds:.4f}",
        )
        if result.status != "passed":
            outcome = "failure" if result.is_bad else "skipped"
            rules = (f"{rule}: {report.rules[rule]}" for rule in result.check.case.rules)
            ElementTree.SubElement(test, outcome, message=result.message).text = "\n".join(rules)
    for attribute, found in (("tests", "*"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(attribute, str(len(suite.findall(found))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
