"""`load_into`: encode the template, match it to a document, and copy it around the values."""

from collections.abc import Sequence
from typing import Any

from ..._errors import warn
from ..._format import ages
from ..._format.graph import paths, patterns
from ..._format.graph.patterns import Selector
from ..._io.document import Document
from ..._runtime.gc_pause import deferred_collection, usual_collection
from ..._weights.names import NameIndex
from ..._weights.table import Table
from ..decoding.plan import LoadOptions
from ..encoding.template import Template, encode_template
from .fit import Fitter, Misfit
from .match import Skipped, match
from .pairing import Pairing, Rules, pair
from .report import Account, FillOptions, LoadReport
from .result import Result, plan_result
from .slots import TemplateIndex
from .stored_tree import StoredTree, stored_tree, upgraded
from .stored_values import whole_values
from .template_code import changes_of_code


def fill(document: Document, like: Any, fill_options: FillOptions, options: LoadOptions) -> Any:
    """Return a copy of the template with the file's leaves. Neither is changed."""
    # The records of the match are freed within the pause, which spares them a collection.
    with deferred_collection():
        template = encode_template(like, narrows=_has_only_what_is_read(document))
        result, report, differences = _plan(document, template, fill_options, options)
        warnings = [changes_of_code(document, template, options), differences]
        del template
    filled = result.build(options.arrays)
    if fill_options.report and report:
        fill_options.report(report)
    for warning in filter(None, warnings):
        warn(warning)
    return filled


def _has_only_what_is_read(document: Document) -> bool:
    """False for the files of releases 1.0 and 1.1, whose functions hold whole objects."""
    libraries = document.contents.libraries
    return ages.KEY in libraries or not libraries


def _plan(
    document: Document, encoded: Template, fill_options: FillOptions, options: LoadOptions
) -> tuple[Result, LoadReport | None, str]:
    """Match the two, and give either the report or the warning that is due afterwards."""
    options = options.for_file(document.contents.libraries)
    table = Table(fill_options.table)
    template = TemplateIndex(encoded)
    stored = stored_tree(document, options)
    # A path to skip may exist only once an upgrade has made it, or only before.
    spellings = [_spellings(pattern, options.select) for pattern in fill_options.skip]
    rules = Rules(_selector(template, spellings), options.renames, bool(table.rules))
    pairing = pair(template, stored.selected, rules)
    due = _due_upgrades(stored, pairing, rules)
    before = stored
    if due:
        classes = set(map(type, template.template.live.objects))
        unwanted = {paths.join([stored.prefix, *found.steps]) for found in rules.skip.matches()}
        options = options._replace(unwanted=unwanted)
        with usual_collection():
            stored = upgraded(stored, due, options, [*fill_options.trust, *classes])
        pairing = pair(template, stored.selected, rules)
    skipped = _skipped_in_file(template, stored.selected, before.selected, spellings)
    fitter = Fitter(template, stored, options.arrays, fill_options.casts_to_template)
    found = match(pairing, template, stored, skipped, table, fitter.expected)
    fits = {slot: fitter.fit(slot, value, found.arrays) for slot, value in found.sources.items()}
    account = Account(template, stored, pairing, found, fill_options)
    account.check({slot: fit for slot, fit in fits.items() if type(fit) is Misfit})
    result = plan_result(account, fits, options)
    if fill_options.report:
        return result, account.report(), ""
    return result, None, account.differences()


_Spellings = Sequence[tuple[str, ...]]


def _spellings(pattern: tuple[str, ...], select: tuple[str, ...]) -> _Spellings:
    """A path to skip may start at the template's root, or at the file's."""
    is_in_selection = select and pattern[: len(select)] == select
    return [pattern, pattern[len(select) :]] if is_in_selection else [pattern]


def _matching(index: NameIndex, spellings: Sequence[_Spellings]) -> list[tuple[str, ...] | None]:
    """For each pattern, its first spelling that matches something in a tree."""
    everything = [spelling for choices in spellings for spelling in choices]
    unmatched = set(Selector(index, index.graph.root, everything).unmatched())
    return [next((s for s in choices if s not in unmatched), None) for choices in spellings]


def _selector(index: NameIndex, spellings: Sequence[_Spellings]) -> Selector:
    found = [spelling for spelling in _matching(index, spellings) if spelling is not None]
    return Selector(index, index.graph.root, found)


def _skipped_in_file(
    template: NameIndex, stored: NameIndex, before: NameIndex, spellings: Sequence[_Spellings]
) -> Skipped:
    """The names of the stored leaves that `skip` covers. Each pattern must match on some side."""
    if not spellings:
        return Skipped(set(), set())
    sides = [_matching(index, spellings) for index in (template, stored, before)]
    for choices, *found in zip(spellings, *sides):
        if found == [None] * len(sides):
            raise patterns.matches_nothing(template, template.graph.root, choices[-1])
    only_in_file = [choices for choices, found in zip(spellings, sides[0]) if found is None]
    is_whole = whole_values(stored)
    return Skipped(
        *(
            {leaf.name for leaf in stored.leaves(_selector(stored, wanted), also=is_whole)}
            for wanted in (spellings, only_in_file)
        )
    )


def _due_upgrades(stored: StoredTree, pairing: Pairing, rules: Rules) -> list[int]:
    """The nodes that need an upgrade, of those whose values the template may take."""
    if not stored.outdated or stored.holder or rules.follows_every_path:
        return sorted(stored.outdated)
    paired = (visit.stored for visit in pairing.visits if not visit.context.is_skipped)
    return sorted(stored.outdated & {v.node for v in paired if stored.selected.node_of(v)})
