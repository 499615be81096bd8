"""`pyjaxckpt conformance`."""

import argparse
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from .._runtime.display import one_line
from .output import UsageError

if TYPE_CHECKING:
    from .._conformance.checks import Check
    from .._conformance.reports import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.epilog = """COMMAND starts an adapter, which answers one line of JSON with another:
  {"op":"hello"}                       {"name":NAME,"read":FEATURES,"write":FEATURES}
  {"op":"read","path":PATH}            {"value":TEXT_FORM} or {"error":CODE}
  {"op":"write","value":V,"path":PATH} {"ok":true} or {"error":CODE}
A reader of the weights alone declares "read_arrays":FEATURES in its answer to hello:
  {"op":"read_arrays","path":PATH}     {"arrays":[{"path":..,"dtype":..,"shape":..,"hex":..}]}

examples:
  pyjaxckpt conformance -- python -m pyjaxckpt._conformance.adapter
  pyjaxckpt conformance --only A8 --only 'read/valid/*' -- ./my-adapter
  pyjaxckpt conformance --known-failures known.txt --junit report.xml -- node adapter.mjs
"""
    add = parser.add_argument
    add("command", nargs="*", metavar="COMMAND", help="the adapter, and its arguments")
    add("--only", action="append", metavar="WHAT", help="a rule, or a pattern for test ids")
    add("--objects", action="store_true", help="also load and use the models that it writes")
    add("--large", action="store_true", help="also run the slow cases at the limits on size")
    add("--known-failures", type=Path, metavar="FILE", help="ids that must fail, one a line")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for an answer (default 60)")
    add("--json", type=Path, metavar="FILE", help="write a JSON report")
    add("--junit", type=Path, metavar="FILE", help="write a JUnit XML report")
    add("--table", type=Path, metavar="FILE", help="write a Markdown table for your README")
    add("--keep", type=Path, metavar="DIRECTORY", help="keep the written files in a new directory")
    add("--verbose", action="store_true", help="list every failure")
    add("--where", action="store_true", help="print the directory of the cases, and stop")


def run(args: argparse.Namespace) -> int:
    from .._conformance import objects, reports, suite

    if args.where:
        print(suite.cases_directory())
        return 0
    if not args.command:
        raise UsageError("name the adapter: pyjaxckpt conformance -- COMMAND")
    if not 0 < args.timeout < 1e6:
        raise UsageError("--timeout must be a positive number of seconds, below a million.")
    outputs = (
        (args.json, reports.as_json),
        (args.junit, reports.as_junit),
        (args.table, reports.as_table),
    )
    for path, _ in outputs:
        if path and not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: its directory does not exist.")
    if args.objects:
        objects.require_libraries()
    if args.keep:
        args.keep.mkdir(parents=True)  # a file of an earlier run could pass for a new one
    with tempfile.TemporaryDirectory(prefix="jaxckpt-conformance-") as scratch:
        report = _run_checks(args, (args.keep or Path(scratch)).resolve())
    for path, render in outputs:
        if path:
            path.write_bytes(render(report))
    for line in reports.summary(report, args.verbose):
        print(line)
    return 0 if report.passed else 1


def _run_checks(args: argparse.Namespace, scratch: Path) -> "Report":
    from .._conformance import checks, process, reports
    from .._conformance.suite import load_suite

    suite = load_suite()
    known = _known_failures(args.known_failures)
    with process.AdapterProcess(args.command, args.timeout) as adapter:
        claims = checks.greet(adapter.ask)
        owed = list(checks.checks_for(suite, claims))
        unknown = sorted(known - {check.id for check in owed})
        if unknown:
            raise UsageError(
                f"{args.known_failures} lists {one_line(unknown[0], 200)}, which is not a test of"
                " this adapter. Take it off the list."
            )
        chosen = [
            check
            for check in owed
            if (args.large or not check.case.large) and (args.objects or not check.needs_libraries)
        ]
        for pattern in args.only or ():
            if not any(_matches(check, pattern) for check in chosen):
                raise UsageError(f"--only {pattern} matches no test. Try A8, or 'read/valid/*'.")
        results = []
        for check in chosen:
            if not args.only or any(_matches(check, pattern) for pattern in args.only):
                start = time.perf_counter()
                problem = checks.problem(check, claims, adapter.ask, scratch)
                seconds = time.perf_counter() - start
                is_known = check.id in known
                undeclared = check.undeclared(claims)
                results.append(reports.Result(check, problem, is_known, seconds, undeclared))
    return reports.Report(claims, results, len(owed) - len(results), suite.rules)


def _matches(check: "Check", pattern: str) -> bool:
    return pattern in check.case.rules or fnmatchcase(check.id, pattern)


def _known_failures(path: Path | None) -> set[str]:
    lines = path.read_text("utf-8-sig", "replace").splitlines() if path else []
    return {line.partition("#")[0].strip() for line in lines} - {""}
