"""Judge every name, import, and judge again, before any array is read or object built."""

import sys
from collections.abc import Iterable
from typing import Any

from .._errors import UntrustedError, bullets
from .._format import nodes, ordering
from .._format.graph import hashed_values
from .._format.nodes import Graph, Ref
from . import classes, lookup
from .edits import Renamed, Renames
from .functions import sites
from .libraries import library_of
from .lookup import ABSENT, MAIN
from .registry import CODECS
from .trust import Policy


class Resolved:
    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self.sites: dict[str, sites.Site] = {}
        self.missing: dict[str, str] = {}  # each name that leads nowhere, with the reason


def resolve(
    names: Iterable[str],
    site_names: Iterable[str],
    policy: Policy,
    renames: Renames,
    graph: Graph,
    order: Iterable[int],
) -> Resolved:
    """`order` lists the nodes of `graph` that will be built."""
    wanted = [(name, False) for name in sorted(names)] + [(n, True) for n in sorted(site_names)]
    resolver = _Resolver(policy, renames)
    targets = {name: resolver.target(name) for name, _ in wanted}
    by_name = {t.name for t in targets.values() if t.holder is ABSENT}
    refused = {name for name in by_name if not policy.may_look_up(name)}
    failures = {}
    for name in sorted(by_name - refused):
        if refused and not library_of(name.partition(":")[0]):
            continue  # a file that is refused anyway imports only known libraries, to list it all
        try:
            policy.import_for(name)
        except (ImportError, ValueError, TypeError) as error:
            failures[name] = f"its module cannot be imported ({error})"
    refused.update(filter(policy.withholds_import, by_name - refused - set(failures)))
    for name, is_site in wanted:
        target = targets[name]
        if target.holder is ABSENT and target.name in failures:
            resolver.result.missing[name] = failures[target.name]
        elif target.holder is not ABSENT or target.name not in refused:
            refused.update(resolver.look_up(name, target, is_site))
    spellings = {name: t.name for name, t in targets.items() if t.holder is ABSENT}
    exposed = _Hooks(graph, resolver.result.objects, policy, spellings).exposed(order)
    refused.update(spellings[name] for name in exposed)
    if refused:
        raise _untrusted(sorted(refused))
    return resolver.result


class _Resolver:
    def __init__(self, policy: Policy, renames: Renames) -> None:
        self._policy, self._renames = policy, renames
        self.result = Resolved()
        for obj in renames.objects:
            policy.add(obj)

    def target(self, name: str) -> Renamed:
        target = self._renames.apply(name)
        if target.holder is ABSENT and lookup.find(target.name) is ABSENT:
            # A local class that the caller trusted, or gave a codec, needs no rename.
            given = self._policy.given.get(target.name)
            return Renamed("", given) if lookup.is_class(given) else target
        return target

    def look_up(self, name: str, target: Renamed, is_site: bool) -> list[str]:
        """Records the outcome. Returns the name to trust, if that is what it lacks."""
        if target.holder is ABSENT:
            module, _, qualname = target.name.partition(":")
            holder, spelling = sys.modules.get(module), target.name
        else:
            holder, qualname = target.holder, target.name
            spelling = f"{lookup.plain_name(holder)}.{qualname}"
        if not qualname:
            self.result.objects[name] = holder
            return []
        if is_site:
            site = sites.find(holder, qualname)
            if site is None:
                self.result.missing[name] = _why_missing(spelling)
            elif self._policy.admits_site(spelling, site.module, site.qualname) or _is_inside(
                f"{site.module}:{site.qualname}", target.holder
            ):
                self.result.sites[name] = site
            else:
                return [spelling]
            return []
        obj = lookup.follow(holder, qualname)
        if obj is ABSENT:
            self.result.missing[name] = _why_missing(spelling)
        elif not lookup.is_code_or_singleton(obj):
            self.result.missing[name] = f"it is now a {type(obj).__name__}"
        elif self._policy.admits(spelling, obj) or _is_inside(
            lookup.plain_name(obj), target.holder
        ):
            self.result.objects[name] = obj
        else:
            return [spelling]
        return []


class _Hooks:
    """Finds the classes whose hooks a load would run on values that hold a stored function.

    A hook that calls `self._mapping.items()` calls whatever the file put there, and a call is not
    sandboxed. So being admitted by default is not enough for such a class.
    """

    def __init__(
        self, graph: Graph, objects: dict[str, Any], policy: Policy, spellings: dict[str, str]
    ) -> None:
        self._nodes, self._objects = graph.nodes, objects
        self._doubtful = {
            name
            for name, spelling in spellings.items()
            if lookup.is_class(objects.get(name)) and policy.doubts_hooks(spelling, objects[name])
        }
        self._inert: set[int] = set()
        self._found: set[str] = set()

    def exposed(self, order: Iterable[int]) -> set[str]:
        hashed, flattened = [], []
        wrappers = {name for name, obj in self._objects.items() if _is_wrapper_class(obj)}
        for index in order if self._doubtful else ():
            node = self._nodes[index]
            hashed += ordering.targets(hashed_values(node))
            codec = node.codec if type(node) is nodes.Codec else ""
            if codec in ("generic_alias", "union", "jit"):
                hashed.append(index)
            elif node.own_name in wrappers:
                flattened.append(index)
            elif type(node) is nodes.Pytree:
                self._judge(node.cls, index)
        self._descend(hashed, is_hashed=True)
        self._descend(flattened, is_hashed=False)
        return self._found

    def _descend(self, queue: list[int], *, is_hashed: bool) -> None:
        seen = set(queue)
        for index in queue:
            node = self._nodes[index]
            codec = node.codec if type(node) is nodes.Codec else ""
            if isinstance(node, (nodes.Closure, nodes.Lambda)) or codec in ("partial", "method"):
                continue  # these are leaves, and compare by identity
            cls = self._objects.get(node.own_name)
            if lookup.is_class(cls) and not _looks_inside(cls, is_hashed):
                continue
            values = node.values()
            if codec == "treedef" and not is_hashed and type(values[0]) is Ref:
                self._found.update(self._doubtful & {values[0].name})  # it will be unflattened
            self._judge(node.own_name, index)
            queue += [child for child in set(ordering.targets(values)) if child not in seen]
            seen.update(ordering.targets(values))

    def _judge(self, name: str, index: int) -> None:
        if name in self._doubtful and name not in self._found and self._holds_code(index):
            self._found.add(name)

    def _holds_code(self, start: int) -> bool:
        queue, seen = [start], set()
        for index in queue:
            for value in self._nodes[index].values():
                if type(value) is not Ref or value.node in seen or value.node in self._inert:
                    continue
                if self._may_be_called(value):
                    return True
                if value.node >= 0:
                    seen.add(value.node)
                    queue.append(value.node)
        self._inert |= seen
        return False

    def _may_be_called(self, value: Ref) -> bool:
        """A name that is still untrusted counts, so that one retry is enough."""
        if value.node < 0:
            return bool(value.name) and callable(self._objects.get(value.name, callable))
        node = self._nodes[value.node]
        if isinstance(node, (nodes.Closure, nodes.Lambda)):
            return True
        cls: Any = self._objects.get(node.own_name, type) if node.own_name else None
        return lookup.is_class(cls) and lookup.class_member(cls, "__call__") is not ABSENT


def _is_wrapper_class(obj: Any) -> bool:
    """Equinox's wrappers unflatten what they wrap while they are being rebuilt."""
    return lookup.is_class(obj) and lookup.class_member(obj, "__wrapped__") is not ABSENT


def _looks_inside(cls: Any, is_hashed: bool) -> bool:
    if classes.is_pytree_node(cls) or classes.is_namedtuple(cls):
        return True
    return is_hashed and lookup.class_member(cls, "__hash__") is not object.__hash__


def _is_inside(name: str, holder: Any) -> bool:
    """What `rename` gave brings along what is written in it, and not what it inherits."""
    return holder is not ABSENT and name.startswith(f"{lookup.plain_name(holder)}.")


def _why_missing(name: str) -> str:
    module, _, qualname = name.partition(":")
    if "<locals>" in qualname and qualname[-1] != ">" and qualname.rpartition(".")[2][0].isupper():
        return "it was defined inside a function, so it cannot be found by name"
    if module == MAIN:
        return "this script or notebook has not defined it, and loading never runs another"
    return "it does not exist in this program"


def _untrusted(names: list[str]) -> UntrustedError:
    return UntrustedError(
        f"the checkpoint refers to code that is not trusted:{bullets(names)}\n"
        "If you know where the file came from and expect these in it, load it with\n"
        f"    trust={names!r}\n"
        "A package or module name trusts all that it defines. Your own model classes need only be"
        " imported first. load_arrays reads the weights with no trust at all.",
        names,
    )


def policy_for(trust: Any) -> Policy:
    return Policy(trust, list(CODECS))
