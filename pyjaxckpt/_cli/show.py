"""`pyjaxckpt show`."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

from .._inspect.info import Info, as_shown, definitions_of, heading, info_of, outline_of
from .._inspect.outline import lines, text
from .._inspect.outline.text import StyledText
from .._io.document import Document
from .._objects.trust import forecast
from .._runtime.display import one_line
from .._weights.open import read_document
from . import output
from .output import UsageError
from .places import add_json_option, add_select_option, one_checkpoint, place_of, runs_in, steps_in
from .show_runs import show_runs
from .show_steps import show_steps, summary_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt show model.jaxckpt
  pyjaxckpt show state.jaxckpt --select model.layers.0 --all
  pyjaxckpt show runs/mnist                      the steps of a Manager's directory
  pyjaxckpt show runs                            a line for each run in a folder
  pyjaxckpt show model.jaxckpt --html -o model.html
  pyjaxckpt show model.jaxckpt --json | jq '.arrays | keys'

In --json, `names` says what a load needs for each name:
  default  nothing
  import   that it is imported, if it holds data or only computes
  place    trust= in some places, as inside a stored function
  codec    a codec from `register`
  trust    trust=
"""
    parser.add_argument(
        "path", help="a checkpoint, another library's file, a run, a folder of runs, or a URL"
    )
    add_select_option(parser, "only this subtree or pattern")
    parser.add_argument("--depth", type=_depth, metavar="N", help="print only N levels of the tree")
    parser.add_argument("--all", action="store_true", help="fold nothing and leave nothing out")
    form = parser.add_mutually_exclusive_group()
    add_json_option(form)
    form.add_argument(
        "--html", action="store_true", help="write a page with statistics; reads every array"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="where --html writes the page")


def _depth(given: str) -> int:
    if not given.isdecimal():
        raise argparse.ArgumentTypeError(f"{given!r} is not a number of levels")
    return int(given)


def run(args: argparse.Namespace) -> int:
    if args.html:
        return _write_page(args)
    if args.output:
        raise UsageError("-o goes with --html. Redirect other output with >.")
    place = one_checkpoint(args.path) if args.select else place_of(args.path)
    steps = {} if args.select else steps_in(place)
    if steps:
        return show_steps(place, steps, args.json)
    runs = {} if args.select else runs_in(place)
    if runs:
        return show_runs(place, runs, args.json)
    return read_document(place, lambda document: _show(document, args))


def _show(document: Document, args: argparse.Namespace) -> int:
    found = info_of(document)
    document = as_shown(document)
    root = outline_of(document, args.select, is_tidy=not args.all)
    verdicts = _verdicts(document)
    if args.json:
        shown = [line.array for line in lines.lines(root, brief=False) if line.array >= 0]
        arrays = [document.headers[index].path for index in shown]
        output.write_json(_as_json(found, arrays) | {"names": verdicts})
        return output.FINE
    title, *facts = heading(found, None if args.all else 400)
    output.write([[(title, "label")], *([(fact, "")] for fact in facts), []])
    tree = lines.lines(root, brief=not args.all, depth=args.depth)
    output.write(text.with_guides(tree, ascii_only=not output.can_draw_lines()))
    output.write(_name_lines(verdicts, args.all))
    output.write(_code_lines(found))
    return output.FINE


def _verdicts(document: Document) -> dict[str, forecast.Verdict]:
    if document.has_readable_graph:
        return forecast.judge(document.graph)
    return dict.fromkeys(document.contents.names, "trust")


def _as_json(found: Info, arrays: list[str]) -> dict[str, Any]:
    return {
        **summary_of(found),
        "features": found.features,
        "libraries": found.libraries,
        "arrays": {
            path: dataclasses.asdict(found.arrays[path]) for path in arrays if path in found.arrays
        },
        "unreadable": found.unreadable,
        "programs": {name: dataclasses.asdict(one) for name, one in found.programs.items()},
        "fingerprints": definitions_of(found),
        "source": found.source and dataclasses.asdict(found.source),
    }


def _name_lines(verdicts: dict[str, forecast.Verdict], in_full: bool) -> Iterator[list[StyledText]]:
    for verdict, advice in forecast.ADVICE.items():
        group = [name for name in verdicts if verdicts[name] == verdict]
        if not group:
            continue
        yield []
        if verdict == "default" and not in_full:
            yield [(f"Names that {advice}: {len(group):,} (--all lists them)", "note")]
            continue
        yield [(f"Names that {advice}:", "label")]
        # Never cut short: a name that is left out is one that nobody looks at.
        yield from ([(f"  {name}", "function")] for name in group)


def _code_lines(found: Info) -> Iterator[list[StyledText]]:
    definitions = definitions_of(found)
    if definitions:
        yield []
        yield [("Fingerprints of the author's own code:", "label")]
        yield from (
            [(f"  {mark} ", "note"), (name, "function")] for name, mark in definitions.items()
        )


def _write_page(args: argparse.Namespace) -> int:
    from .._inspect.page import render

    def make(document: Document) -> tuple[bytes, list[str]]:
        found = info_of(document)
        document = as_shown(document)
        root = outline_of(document, args.select)
        return render(document, found, root, _verdicts(document))

    place = one_checkpoint(args.path)
    target = args.output and place_of(args.output)
    if not target and sys.stdout.isatty():
        raise UsageError("--html writes a web page. Give it a file, as in -o page.html")
    if target and target.kind() and not target.name.endswith((".html", ".htm")):
        raise UsageError(f"{args.output} exists and is not an .html file. Choose another name.")
    page, damage = read_document(place, make)
    if target:
        with target.create(len(page)) as write:
            write([page])
    else:
        sys.stdout.write(page.decode())
    for problem in damage:
        print(f"pyjaxckpt: damaged array at {one_line(problem)}", file=sys.stderr)
    return output.FAILED if damage else output.FINE
