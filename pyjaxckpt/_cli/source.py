"""`pyjaxckpt source`."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._errors import MismatchError
from .._format.graph.source import VALUE_GETTER, Source, is_module_name
from .._inspect import source_changes, source_text
from .._inspect.info import outline_of
from .._inspect.outline import lines, text
from .._inspect.outline.text import StyledText
from .._io.document import Document
from .._objects.reflect.lookup import MAIN
from .._runtime.display import visible_lines
from .._source import folder, vetting
from .._weights.open import read_document
from . import output
from .places import new_folder, one_checkpoint

_NOTEBOOK = "saved_code"  # the module that is written for a script which has no name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt source model.jaxckpt
  pyjaxckpt source model.jaxckpt --diff          exits with 1 if today's files differ
  pyjaxckpt source model.jaxckpt -o paper_code

Nothing in the file is run, and none of your modules is imported.
"""
    parser.add_argument("path", help="a checkpoint that was saved with source=True, or its URL")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--diff", action="store_true", help="compare it with today's files")
    form.add_argument("-o", "--output", metavar="FOLDER", help="write its modules to a new folder")


def run(args: argparse.Namespace) -> int:
    source, libraries = read_document(one_checkpoint(args.path), _source_of)
    script = libraries.get(MAIN, "")
    if args.diff:
        return _compare(source, script if is_module_name(script) else "")
    if args.output:
        return _write(source, script, args.output)
    output.write(list(_listing(source, libraries)))
    return output.FINE


def _source_of(document: Document) -> tuple[Source, dict[str, str]]:
    if not document.graph.source:
        raise MismatchError("it has no source. That is stored by save(..., source=True).")
    return document.graph.source, document.contents.libraries


def _listing(source: Source, libraries: Mapping[str, str]) -> Iterator[list[StyledText]]:
    imported = (
        f"{name} {libraries.get(name, '')}".strip()
        for name in source_text.imported_libraries(source)
    )
    yield [("digest: ", "label"), (source.digest, "")]
    yield [("imports: ", "label"), (", ".join(imported) or "no library", "")]
    for module, module_text in source.modules:
        yield []
        yield [(f"module {module}", "label")]
        yield from ([(line, "")] for line in visible_lines(module_text))
    for number in range(len(source.values)):
        yield []
        yield [(f"{VALUE_GETTER}({number})", "label")]
        root = outline_of(source_text.stored_value(source, number), ())
        yield from text.with_guides(lines.lines(root), ascii_only=not output.can_draw_lines())


def _compare(source: Source, script: str) -> int:
    found: list[list[StyledText]] = []
    for module, module_text in source.modules:
        name = script if module == MAIN else module
        file = source_changes.file_of(name) if name else None
        if file:
            changed = source_changes.differences(module, module_text, file)
            found += [
                [(line.expandtabs(), {"-": "bad", "+": "good"}.get(line[0], ""))]
                for line in changed
            ]
        elif module_text:
            why = f"no file for {name} is found from this folder" if name else "it had no file"
            found.append([(f"module {module} cannot be compared: {why}.", "bad")])
    output.write(found or [[("Today's files have the same definitions.", "good")]])
    return output.FAILED if found else output.FINE


def _write(source: Source, script: str, given: str) -> int:
    is_free = is_module_name(script) and script not in dict(source.modules) and script != MAIN
    name = script if is_free and not vetting.is_taken(script.partition(".")[0]) else _NOTEBOOK
    files = folder.files_of(source, name)
    folder.write(files, new_folder(given))
    trusted = [
        name.partition(".")[0] if package == MAIN else package for package in source.packages
    ]
    rename = f", rename={ {MAIN: name}!r}" if MAIN in source.packages else ""
    rows = [f"Wrote {Path(given, path)}" for path in files]
    rows += [
        "With that folder on sys.path, this loads the file:",
        f"    pyjaxckpt.load(path, trust={trusted!r}{rename})",
    ]
    output.write([(row, "")] for row in rows)
    return output.FINE
