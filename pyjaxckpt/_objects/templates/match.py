"""Give each slot of a template its source in the file: by a rule, by its path, or by its name."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from ..._format.graph import paths
from ..._format.graph.nodes import Ref
from ..._io.array_source import ArraySource, have_same_bits
from ..._weights import keys
from ..._weights.casts import Casts
from ..._weights.names import ArrayNames, Leaf, NameIndex, hint_for
from ..._weights.roles import Role, is_optimiser
from ..._weights.table import Rule, Table, Use
from ..._weights.to_model import Expected, Importer
from ..reflect.lookup import ABSENT
from . import settings
from .pairing import Pairing
from .slots import Slot, TemplateIndex, has_value
from .stored_tree import StoredTree
from .stored_values import Spare, Spares


class Skipped(NamedTuple):
    """The names of the file's leaves that `skip` covers."""

    names: set[str]
    hidden: set[str]  # those of paths that only the file has, which no rule or name may then take


class Match(NamedTuple):
    """What becomes of every value on both sides."""

    sources: dict[Slot, Any]  # the stored value for each slot that is to be loaded
    links: dict[Slot, Slot]  # each slot of a function that takes another slot's array
    lacking: list[Slot]  # the weights for which the file has nothing
    skipped: list[Slot]
    untied: list[tuple[Slot, Slot]]  # one place in the template, and two values in the file
    differing: list[Slot]  # static arrays of which the file has another value
    left_over: list[Spare]
    arrays: list[ArraySource]  # the file's, followed by those that rules make
    casts: Casts  # those that rules will make as they are read


def match(
    pairing: Pairing,
    template: TemplateIndex,
    file: StoredTree,
    file_skips: Skipped,
    table: Table,
    expected: Callable[[Slot], Expected],
) -> Match:
    """Find each slot's source. It reads arrays only to compare ties and static data."""
    arrays = list(file.document.arrays)
    names = ArrayNames(list(file.whole.leaves()) if table.rules else [])
    hidden = {paths.extend(paths.plain(file.prefix), name) for name in file_skips.hidden}
    importer = Importer(arrays, names, file.prefix, hidden)
    uses = _uses_of(table, pairing, template, importer)
    skipped = {slot for slot in pairing.slots if slot.context.is_skipped}
    skipped |= {slot for slot, use in uses.items() if hidden and importer.is_hidden(use)}
    released = Spares(template, file.selected)
    stored = {}
    for slot in pairing.slots:
        if slot in uses or slot in skipped:
            released.add(slot.visit, slot.position, slot.stored, slot.context)
        elif slot.stored is not ABSENT:
            stored[slot] = slot.stored
    spare = [*pairing.spare, *released.found]
    for slot, source in _by_rules(uses, skipped, importer, expected, file).items():
        stored[slot] = Ref(array=len(arrays))
        arrays.append(source)
    named = _by_names([s for s in pairing.slots if s not in stored], uses, spare, template)
    for slot, leaf in named.items():
        if leaf.name in file_skips.hidden:
            skipped.add(slot)
        elif slot not in skipped:
            stored[slot] = leaf.value
    _check_rules_of_scalars(uses, stored, skipped, template)
    graph = file.selected.graph
    given = {slot: value for slot, value in stored.items() if has_value(graph, value)}
    sources, untied = _joined_ties(pairing, given, skipped, file.selected, arrays)
    links = _links(pairing.slots, sources, skipped)
    static = [slot for slot in sources if slot.context.role is Role.SETTING]
    unlinked = (structs.replace(slot, stored=sources[slot]) for slot in static if slot not in links)
    differing = [slot for slot in unlinked if _differs(slot, template, arrays)]
    for slot in static:
        del sources[slot]
    weights = [slot for slot in pairing.slots if slot.context.role is not Role.SETTING]
    return Match(
        sources=sources,
        links=links,
        lacking=[s for s in weights if s not in sources and s not in skipped and s not in links],
        skipped=[slot for slot in weights if slot in skipped],
        untied=untied,
        differing=differing,
        left_over=_left_over(spare, given, named, skipped, importer, file_skips, file.prefix),
        arrays=arrays,
        casts=importer.casts,
    )


def _uses_of(
    table: Table, pairing: Pairing, template: TemplateIndex, importer: Importer
) -> dict[Slot, Use]:
    if not table.rules:
        return {}
    leaves = {slot: template.spell(slot) for slot in pairing.slots}
    uses = {slot: table.find_for(leaf) for slot, leaf in leaves.items()}
    for slot, leaf in leaves.items():
        use = uses[slot]
        # A bare marker is named by its other place in the tree, which the rule may have moved.
        if use and keys.may_go_by_position(leaf.name) and not importer.has_source(use):
            uses[slot] = table.find(leaf.short_path, leaf.is_boxed)
    table.check_all_used([leaf.short_path for slot, leaf in leaves.items() if slot.is_array])
    return {slot: use for slot, use in uses.items() if use}


def _by_rules(
    uses: Mapping[Slot, Use],
    skipped: Container[Slot],
    importer: Importer,
    expected: Callable[[Slot], Expected],
    file: StoredTree,
) -> dict[Slot, ArraySource]:
    """Make the array for each slot that a rule covers, unless the file lacks it."""
    made = {}
    first_lacking: dict[Rule, Use] = {}
    for slot, use in uses.items():
        if not slot.is_array:
            continue
        if slot in skipped or slot.context.role is Role.SETTING:
            importer.pass_over(use)
            continue
        source = importer.source_for(use, expected(slot))
        if source is None:
            first_lacking.setdefault(use.rule, use)
        else:
            made[slot] = source
    working = {uses[slot].rule for slot in made}
    for rule, use in first_lacking.items():
        if rule not in working:
            hint = hint_for(use.first_name, [header.path for header in file.document.headers])
            raise rule.error(
                f"matches nothing in the file, which has no {use.first_name}. {hint} If that is as"
                " it should be, leave the rule out, or skip its path"
            )
    return made


def _by_names(
    slots: list[Slot], uses: Mapping[Slot, Use], spare: list[Spare], template: TemplateIndex
) -> dict[Slot, Leaf]:
    """Fill the remaining slots from leaves whose names differ only in spelling."""
    if not slots or not spare:
        return {}
    names = ArrayNames([leaf for leaf, _ in spare])
    found = {}
    for slot in slots:
        use = uses.get(slot)
        if use and (slot.is_array or not use.rule.only_renames):
            continue
        place = template.spell(slot)
        leaf = names.find(paths.plain(use.first_name) if use else place.name, place.path)
        if leaf is None and keys.may_go_by_position(place.name):
            position = use.first_name if use else place.short_path
            leaf = names.at(place.path) or names.at(position) or names.find(paths.plain(position))
        if leaf is not None:
            found[slot] = leaf
    return found


def _check_rules_of_scalars(
    uses: Mapping[Slot, Use],
    stored: Container[Slot],
    skipped: Container[Slot],
    template: TemplateIndex,
) -> None:
    """A scalar may stay as it is unremarked, but not one that has a rule to itself."""
    working = {use.rule for slot, use in uses.items() if slot.is_array or slot in stored}
    for slot, use in uses.items():
        if use.rule not in working and not use.rest and slot not in skipped:
            raise use.rule.error(
                f"fills nothing. {template.spell(slot).short_path} is not an array, so a rule can"
                " only rename it to one of the file's names. To compute it, make it an array in"
                " the template"
            )


def _joined_ties(
    pairing: Pairing,
    given: Mapping[Slot, Any],
    skipped: Container[Slot],
    stored: NameIndex,
    arrays: Sequence[ArraySource],
) -> tuple[dict[Slot, Any], list[tuple[Slot, Slot]]]:
    """Give all the paths to one place one value, and list those that the file holds apart."""
    sources = dict(given)
    if len(pairing.visits) < len(pairing.copies):  # so no copy has two
        return sources, []
    groups = defaultdict(list)
    for slot in pairing.slots:
        if slot not in skipped:
            groups[slot.visit.copy, slot.position].append(slot)
    untied = []
    for group in groups.values():
        first = next((slot for slot in group if slot in given), None)
        for slot in group if first is not None else ():
            assert first is not None
            if slot in given and not _is_same(given[slot], given[first], stored, arrays):
                untied.append((slot, first))
            else:
                sources[slot] = given[first]
    return sources, untied


def _is_same(one: Any, other: Any, stored: NameIndex, arrays: Sequence[ArraySource]) -> bool:
    if type(one) is type(other) and one == other:
        return True
    if stored.is_array(one) and stored.is_array(other):
        return have_same_bits(arrays[one.array], arrays[other.array])
    node = stored.node_of(one)
    return node is not None and repr(node) == repr(stored.node_of(other))


def _links(
    slots: list[Slot], sources: Mapping[Slot, Any], skipped: Container[Slot]
) -> dict[Slot, Slot]:
    """Find the arrays of functions and of static data that are really a weight of the tree."""
    held = [
        s for s in slots if s.context.role in (Role.SETTING, Role.CAPTURED) and s not in skipped
    ]
    if not held:
        return {}
    weights: defaultdict[Any, dict[Any, Slot]] = defaultdict(dict)
    for slot, source in sources.items():
        if slot.is_array and slot.context.role is not Role.SETTING:
            weights[slot.value].setdefault(source, slot)
    links = {}
    for slot in held:
        twins = weights.get(slot.value, {})
        if slot not in sources and len(twins) == 1:
            (links[slot],) = twins.values()
        elif slot.context.role is Role.SETTING and sources.get(slot) in twins:
            links[slot] = twins[sources[slot]]
    return links


def _differs(slot: Slot, template: TemplateIndex, arrays: Sequence[ArraySource]) -> bool:
    stored = slot.stored
    if slot.context.is_quiet and not _is_held_by_users_function(slot, template):
        return False
    like = template.template.arrays[slot.value.array]
    if type(stored) is Ref and stored.array >= 0:
        return settings.array_differs(like, arrays[stored.array])
    return False


def _is_held_by_users_function(slot: Slot, template: TemplateIndex) -> bool:
    """Such an array may be a frozen weight, where an optimiser's is a hyperparameter."""
    around = []
    visit = slot.visit
    while visit.holder is not None:
        around.append(template.graph.nodes[visit.node])
        visit = visit.holder
    return any(node.is_function for node in around) and not any(map(is_optimiser, around))


def _left_over(
    spare: list[Spare],
    given: Mapping[Slot, Any],
    named: Mapping[Slot, Leaf],
    skipped: Container[Slot],
    importer: Importer,
    file_skips: Skipped,
    prefix: str,
) -> list[Spare]:
    """What the file has that fills no slot, each value once."""
    arrays = (value.array for value in given.values() if type(value) is Ref) if spare else ()
    taken = importer.taken | set(arrays) - {-1}
    claimed = {leaf.path for slot, leaf in named.items() if slot in given}
    passed_over = {leaf.path for slot, leaf in named.items() if slot in skipped}
    left: dict[Any, Spare] = {}
    for leaf, is_skipped in spare:
        if leaf.number in taken or leaf.path in claimed or leaf.role is Role.SETTING:
            continue
        is_skipped = (
            is_skipped
            or leaf.path in passed_over
            or leaf.name in file_skips.names
            or leaf.number in importer.passed_over
        )
        key = leaf.path if leaf.number < 0 else leaf.number
        if is_skipped or key not in left:
            left[key] = Spare(leaf._replace(path=paths.extend(prefix, leaf.path)), is_skipped)
    layers = [Leaf(name, name, None, Role.WEIGHT) for name in importer.layers_left()]
    return [*left.values(), *(Spare(leaf, False) for leaf in layers)]
