"""Choose, take and check the source that a save stores."""

import ast
from collections.abc import Iterator

from msgspec import UNSET, structs

from .._errors import FormatError
from .._format import fingerprints
from .._format.graph.source import Source
from .._objects.encoding.code_record import OwnCode, own_code_of
from .._objects.encoding.encode import Encoded
from .._objects.reflect import lookup, private_names
from . import namespaces, refusals, trial, values, vetting
from .extraction import Extraction, Knowledge
from .public_names import PublicNames

_MOST_REMEMBERED = 64
_TRIED: dict[tuple[str, ...], None] = {}  # the texts that have passed, with their fingerprints


def with_source(encoded: Encoded, is_asked_for: bool, inherited: list[Source]) -> Encoded:
    public = PublicNames(encoded.names)
    code = _code_to_store(encoded, is_asked_for)
    sources = [*inherited, *_sources_of(code, encoded, public)]
    if len({source.digest for source in sources}) > 1:
        raise refusals.refusal(
            "the tree has stand-ins from a file with another source. Load that file with"
            " load_with_source."
        )
    unfindable = {
        name: cls for name, cls in encoded.needing_rename.items() if name not in code.named
    }
    if unfindable and is_asked_for:
        raise refusals.made_by_libraries(unfindable)
    stored = public.in_encoded(encoded)
    graph = structs.replace(stored.graph, source=sources[0] if sources else UNSET)
    return stored._replace(graph=graph, unfindable=unfindable)


def _code_to_store(encoded: Encoded, is_asked_for: bool) -> OwnCode:
    """Unless it is asked for, the program's own code stays out, beside any that was loaded."""
    code = own_code_of(encoded)
    if is_asked_for:
        return code
    named = {name: value for name, value in code.named.items() if private_names.is_private(name)}
    nested = [one for one in code.nested if private_names.is_private(one.node.site)]
    return OwnCode(named, code.as_values, nested)


def _sources_of(code: OwnCode, encoded: Encoded, public: PublicNames) -> Iterator[Source]:
    """The source of some code, unless there is none."""
    names = [*code.named, *(one.node.site for one in code.nested)]
    packages = {lookup.package_of(name) for name in names}
    if not names:
        return
    is_one_file = len(packages) == 1 and private_names.is_private(names[0]) and not public.renamed
    if is_one_file and encoded.unfindable.keys().isdisjoint(names):
        namespace = namespaces.loaded(packages.pop())
        if not namespace.has_changed():
            yield namespace.source  # so that its digest stays
            return
    yield _extracted(code, public, encoded.libraries.get(fingerprints.KEY, ""))


def _extracted(code: OwnCode, public: PublicNames, fingerprint_text: str) -> Source:
    knowledge = Knowledge()
    while True:
        extraction = Extraction(knowledge)
        extraction.add(code)
        if extraction.is_outdated:
            continue
        source = _source_of(extraction, public)
        key = fingerprint_text, *(text for module in source.modules for text in module)
        found = {} if key in _TRIED else trial.differences(source, code, extraction, public)
        if not found:
            _remember(key)
            return source
        # A statement may no longer give its variable's value, which is then stored as data.
        variables = {name.partition(":")[2].partition(".")[0].partition("[")[0] for name in found}
        if variables <= knowledge.as_data:
            raise refusals.not_alike(found)
        knowledge.as_data |= variables


def _remember(key: tuple[str, ...]) -> None:
    _TRIED[key] = None
    if len(_TRIED) > _MOST_REMEMBERED:
        del _TRIED[next(iter(_TRIED))]


def _source_of(extraction: Extraction, public: PublicNames) -> Source:
    texts: dict[str, str] = {}
    for name, block in extraction.modules.items():
        package = ".".join(name.split(".")[:2])
        text = block.text()
        # A package that imports itself by its name cannot be given another.
        needs_name = package in public.renamed and _imports(text, private_names.original(package))
        if needs_name or public.of(name) in texts:
            raise refusals.two_versions(name)
        texts[public.of(name)] = text
    parents = {name.rpartition(".")[0] for name in texts}
    modules = [(name, text) for name, text in texts.items() if text or name not in parents]
    stored = [values.as_checkpoint(public.in_encoded(encoded)) for encoded in extraction.stored]
    source = Source(modules, stored)
    try:
        source.check()
    except FormatError as error:
        raise refusals.refusal(str(error)) from None
    for package in filter(vetting.is_taken, set(source.packages) - {lookup.MAIN}):
        raise refusals.refusal(
            f"your module {package} has the name of an installed one. Rename it."
        )
    return source


def _imports(text: str, package: str) -> bool:
    """Whether a text imports a package by its name, which it then cannot do without."""
    nodes = list(ast.walk(ast.parse(text)))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return any(lookup.is_within(name or "", package) for name in names)
