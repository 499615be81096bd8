"""Give each slot of a template its value in the file: by a rule, by its path, or by its name."""

from collections import defaultdict
from contextlib import closing
from typing import Any

from ..._format.graph import nodes, paths, patterns, traversal
from ..._format.graph.nodes import Ref
from ..._io.array_source import ArraySource, evenly
from ..._io.document import Document
from ..._runtime.gc_pause import deferred_collection
from ..._weights.names import BOX_SUFFIX, Names, plain
from ..._weights.table import Rule, Table, Use
from ..._weights.to_model import Expected, Importer
from ..reflect.lookup import ABSENT
from .pairing import Pairing, Slot
from .stored_leaves import Leaf

_COMPARED_ELEMENTS = 1 << 20


class Matching:
    """Changes `stored` in each slot that does not simply take what is at its own path."""

    def __init__(
        self, pairing: Pairing, document: Document, prefix: str, cast_to: str | None
    ) -> None:
        self._pairing, self.graph, self._cast_to = pairing, document.graph, cast_to
        self._index, self._prefix = traversal.Index(document.graph), prefix
        self.arrays = list(document.arrays)  # followed by those that rules make
        self._names = Names(document.graph, [array.header.path for array in document.arrays])
        self.importer = Importer(document.arrays, self._names, prefix)
        self._extra = list(pairing.extra)
        self._claimed: set[str] = set()  # paths of extra values that found a slot by name
        self._compared: set[int] = set()  # arrays that a tie makes needless
        self.untied: list[tuple[Slot, Slot]] = []  # one place in the template, and two values

    @deferred_collection()
    def run(self, table: Table) -> None:
        slots = self._pairing.slots
        uses = {slot: use for slot in slots if (use := table.find(slot.name, slot.is_boxed))}
        table.check_all_used([slot.name for slot in slots if slot.is_array])
        if self._pairing.skipped_in_file:
            self._hide_skipped(uses)
        for slot in slots:
            if slot in uses or slot.is_skipped:
                self._release(slot)
            elif slot.is_array and type(slot.stored) is Ref and slot.stored.node >= 0:
                slot.stored = patterns.unboxed(self._index, slot.stored)
        self._apply_rules({slot: use for slot, use in uses.items() if slot.is_array})
        self._match_names(uses)
        self._check_rules_of_scalars(uses)
        self._join_ties()

    def _hide_skipped(self, uses: dict[Slot, Use]) -> None:
        """What is skipped by its name in the file is in no stack, and fills no slot."""
        skipped = self._pairing.skipped_in_file
        for slot, use in uses.items():
            names = self.importer.file_names(use)
            names += [paths.extend(self._prefix, name) for name in names if self._prefix]
            slot.is_skipped = slot.is_skipped or not skipped.isdisjoint(
                map(self._names.find, names)
            )
        table = self._names.by_plain_name
        self.importer.skipped_names = {name for name, number in table.items() if number in skipped}
        table.update(dict.fromkeys(self.importer.skipped_names))

    def _release(self, slot: Slot) -> None:
        """What is at the slot's own path is now spare."""
        if slot.stored is not ABSENT and slot.stored is not None:
            self._extra += self._pairing.leaves.under(slot.stored, slot.path, True, slot.is_skipped)
        slot.stored = ABSENT

    def _apply_rules(self, uses: dict[Slot, Use]) -> None:
        first_lacking: dict[Rule, Use] = {}
        working: set[Rule] = set()
        for slot, use in uses.items():
            if slot.is_skipped:
                self.importer.pass_over(use)
                continue
            expected = Expected(
                slot.name, tuple(slot.like.shape), slot.like.dtype.name, self._cast_to
            )
            source = self.importer.source_for(use, expected)
            if source is None:
                first_lacking.setdefault(use.rule, use)
                continue
            working.add(use.rule)
            slot.stored = Ref(array=len(self.arrays))
            self.arrays.append(source)
        for rule, use in first_lacking.items():
            if rule not in working:
                wanted = self.importer.file_names(use)[0]
                hint = self._names.hint_for(wanted)
                raise rule.error(
                    f"matches nothing in the file, which has no {wanted}. {hint} If that is as it"
                    " should be, leave the rule out, or skip its path"
                )

    def _match_names(self, uses: dict[Slot, Use]) -> None:
        """Libraries spell one path in several ways, and not all have boxes."""
        lacking = [
            s for s in self._pairing.slots if s.stored is ABSENT and not (s.is_array and s in uses)
        ]
        spare: dict[str, Leaf | None] = {}
        for extra in self._extra if lacking else ():
            spare[plain(extra.path)] = None if plain(extra.path) in spare else extra
        for slot in lacking:
            use = uses.get(slot)
            if use and (use.rule.changes_values or use.rule.only_in_file or use.rule.only_in_model):
                continue
            name = plain(self.importer.file_names(use)[0] if use else slot.name)
            leaf = spare.get(name) or spare.get(name + BOX_SUFFIX)
            if leaf is None or leaf.is_in_function:
                continue
            if slot.is_skipped:
                self._extra.append(leaf._replace(is_skipped=True))
            else:
                slot.stored = leaf.value
                self._claimed.add(leaf.path)

    def _check_rules_of_scalars(self, uses: dict[Slot, Use]) -> None:
        """A scalar may stay as it is unremarked, but not one that has a rule to itself."""
        working = {
            use.rule for slot, use in uses.items() if slot.is_array or slot.stored is not ABSENT
        }
        for slot, use in uses.items():
            if use.rule not in working and not use.rest and not slot.is_skipped:
                raise use.rule.error(
                    f"fills nothing. {slot.name} is not an array, so a rule can only rename it to"
                    " one of the file's names. To compute it, make it an array in the template"
                )

    def _join_ties(self) -> None:
        groups: defaultdict[Any, list[Slot]] = defaultdict(list)
        for slot in self._pairing.slots:
            if slot.tie and not slot.is_skipped:
                groups[slot.tie].append(slot)
        for group in groups.values():
            given = [slot for slot in group if has_value(self.graph, slot)] if group[1:] else []
            for slot in group if given else ():
                if slot in given and not self._is_same(slot.stored, given[0].stored):
                    self.untied.append((slot, given[0]))
                    continue
                if self._index.is_array(slot.stored):
                    self._compared.add(slot.stored.array)
                slot.stored = given[0].stored

    def _is_same(self, one: Any, other: Any) -> bool:
        if type(one) is type(other) and one == other:
            return True
        if self._index.is_array(one) and self._index.is_array(other):
            return _have_same_bits(self.arrays[one.array], self.arrays[other.array])
        node = self.graph.node_of(one)
        return node is not None and repr(node) == repr(self.graph.node_of(other))

    def left_over(self) -> list[Leaf]:
        """What the file has that fills no slot, each value once."""
        slots = self._pairing.slots
        filling = {slot.stored.array for slot in slots if self._index.is_array(slot.stored)}
        taken = filling | self._compared | self.importer.taken
        left: dict[Any, Leaf] = {}
        for leaf in self._extra:
            number = leaf.value.array if self._index.is_array(leaf.value) else None
            if number in taken or leaf.path in self._claimed:
                continue
            key = leaf.path if number is None else number
            is_skipped = leaf.is_skipped or number in self.importer.passed_over
            if is_skipped or key not in left:
                left[key] = leaf._replace(
                    path=paths.extend(self._prefix, leaf.path), is_skipped=is_skipped
                )
        return [*left.values(), *(Leaf(name, None, False) for name in self.importer.layers_left())]


def has_value(graph: nodes.Graph, slot: Slot) -> bool:
    stored = slot.stored
    return not (stored is ABSENT or stored is None or type(graph.node_of(stored)) is nodes.Skipped)


def _have_same_bits(one: ArraySource, other: ArraySource) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    with closing(one.chunks()) as first, closing(other.chunks()) as second:
        pairs = zip(evenly(first, _COMPARED_ELEMENTS), evenly(second, _COMPARED_ELEMENTS))
        return all(a.tobytes() == b.tobytes() for a, b in pairs)
