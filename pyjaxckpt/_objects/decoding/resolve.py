"""Judge every name, import, and judge again, before any array is read or object built."""

import sys
from typing import Any

from ..._format.graph import nodes
from ..kinds.functions import guards
from ..kinds.kind import Loading
from ..libraries import guard_for, library_of
from ..reflect import lookup, nested_functions
from ..reflect.lookup import ABSENT
from ..trust.hook_audit import HookAudit
from ..trust.policy import Policy
from .build import Subgraph
from .explanations import untrusted, why_missing
from .renames import Renamed, Renames


def resolve(
    subgraph: Subgraph, policy: Policy, renames: Renames, *, stand_ins: bool = False
) -> Loading:
    """Find what each name stands for, or raise UntrustedError with all that lack trust.

    With `stand_ins`, a name that lacks trust counts as missing instead.
    """
    names = subgraph.names
    site_names = subgraph.sites
    wanted = [(name, False) for name in sorted(names)] + [(n, True) for n in sorted(site_names)]
    audited = [index for index in subgraph.order if index not in subgraph.literal_dicts]
    stored = map(subgraph.graph.nodes.__getitem__, audited)
    if any(type(node) is nodes.Object and (node.singleton or node.same_as) for node in stored):
        policy.trust_classes_of_trusted_instances()
    resolver = _Resolver(subgraph.graph, policy, renames)
    targets = {name: resolver.target(name) for name, _ in wanted}
    by_name = {t.name for t in targets.values() if t.holder is ABSENT}
    refused = {name for name in by_name if not policy.may_look_up(name)}
    failures = {}
    for name in sorted(by_name - refused):
        if refused and not stand_ins and not library_of(name.partition(":")[0]):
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
    exposed = HookAudit(subgraph.graph, resolver.result.objects, policy, spellings).exposed(audited)
    refused.update(spellings[name] for name in exposed)
    if refused and not stand_ins:
        raise untrusted(sorted(refused))
    loading = resolver.result
    for name in targets:
        if name in exposed or not (name in loading.objects or name in loading.sites):
            loading.objects.pop(name, None)
            loading.missing.setdefault(name, "it is not trusted")
        elif name in spellings and name in loading.objects:
            obj = loading.objects[name]
            if guard_for(obj) and not policy.was_given(spellings[name], obj):
                loading.objects[name] = guards.guarded(obj)
    return loading


class _Resolver:
    def __init__(self, graph: nodes.Graph, policy: Policy, renames: Renames) -> None:
        self._policy = policy
        self._renames = renames
        self.result = Loading(graph, policy)
        self.result.find_holder = renames.find_holder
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
            holder = sys.modules.get(module)
            spelling = target.name
        else:
            holder = target.holder
            qualname = target.name
            spelling = f"{lookup.plain_name(holder)}.{qualname}"
        if not qualname:
            self.result.objects[name] = holder
            return []
        if is_site:
            site = nested_functions.find(holder, qualname)
            if site is None:
                self.result.missing[name] = why_missing(spelling, self._renames.script)
            elif self._policy.admits_site(spelling, site.module, site.qualname) or _is_inside(
                f"{site.module}:{site.qualname}", target.holder
            ):
                self.result.sites[name] = site
            else:
                return [spelling]
            return []
        obj = lookup.follow(holder, qualname)
        if obj is ABSENT:
            self.result.missing[name] = why_missing(spelling, self._renames.script)
        elif not lookup.is_code_or_singleton(obj):
            self.result.missing[name] = f"it is now a {type(obj).__name__}"
        elif self._policy.admits(spelling, obj) or _is_inside(
            lookup.plain_name(obj), target.holder
        ):
            self.result.objects[name] = obj
        else:
            return [spelling]
        return []


def _is_inside(name: str, holder: Any) -> bool:
    """What `rename` gave brings along what is written in it, and not what it inherits."""
    return holder is not ABSENT and name.startswith(f"{lookup.plain_name(holder)}.")
