"""The outcome of a run: as a summary, as JSON and as JUnit XML."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from .._runtime.display import one_line
from .checks import Check, Claims

_SHOWN_PER_RULE = 5


class Result(NamedTuple):
    check: Check
    problem: str | None
    is_known: bool
    seconds: float

    @property
    def status(self) -> str:
        if self.is_known:
            return "known failure" if self.problem else "unexpected pass"
        return "failed" if self.problem else "passed"

    @property
    def is_bad(self) -> bool:
        return bool(self.problem) != self.is_known

    @property
    def message(self) -> str:
        if self.is_known and not self.problem:
            return "it passes now: take it off the list of known failures"
        return one_line(" ".join((self.problem or "").split()), 1000)


class Report(NamedTuple):
    claims: Claims
    results: list[Result]
    not_run: int
    rules: dict[str, str]

    @property
    def passed(self) -> bool:
        return not any(result.is_bad for result in self.results)


def summary(report: Report, everything: bool) -> Iterator[str]:
    by_rule: defaultdict[str, list[Result]] = defaultdict(list)
    for result in report.results:
        if result.is_bad:
            by_rule[result.check.case.rules[0]].append(result)
    for rule in filter(by_rule.__contains__, report.rules):
        yield f"{rule}: {report.rules[rule]}"
        shown = by_rule[rule] if everything else by_rule[rule][:_SHOWN_PER_RULE]
        for result in shown:
            yield f"  FAIL {result.check.id} [{' '.join(result.check.case.rules)}]"
            yield f"       {result.message}"
        hidden = len(by_rule[rule]) - len(shown)
        if hidden:
            yield f"  and {hidden} more (--verbose lists them)"
        yield ""
    yield one_line(report.claims.name, 100)
    for level, features in (
        ("read", report.claims.read),
        ("write", report.claims.write),
        ("load", None),
    ):
        counts = Counter(r.status for r in report.results if r.check.level == level)
        if counts:
            claimed = "" if features is None else f" ({', '.join(['core', *features])})"
            yield f"  {level}{claimed}: {', '.join(f'{n} {s}' for s, n in counts.most_common())}"
    if report.not_run:
        yield f"  not run: {report.not_run} (see --large, --objects and --only)"
    yield "PASSED" if report.passed else "FAILED"


def as_json(report: Report) -> bytes:
    document = {
        "name": report.claims.name,
        "read": report.claims.read,
        "write": report.claims.write,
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
