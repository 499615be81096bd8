"""Judge every name, import, and judge again, before any array is read or object built."""

import sys
import types
from typing import Any

from ..._format.graph import nodes
from ..kinds.functions import guards
from ..kinds.kind import Loading
from ..libraries import guard_for, library_of
from ..reflect import lookup, nested_functions
from ..reflect.lookup import ABSENT
from ..reflect.nested_functions import Site
from ..trust.at_call import LoadTrust
from ..trust.computing import Judge
from ..trust.exposure import Exposure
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
            resolver.look_up(name, target, is_site)
    loading = resolver.result
    spellings = {name: resolver.spelling(t) for name, t in targets.items() if resolver.is_judged(t)}
    judge = Judge(policy, filter(lookup.is_class, resolver.found.values()))
    reasons = resolver.judge_code(judge, subgraph)
    exposed = HookAudit(subgraph.graph, loading.objects, policy, spellings).exposed(
        subgraph.start, audited
    )
    exposure = Exposure(subgraph.graph, audited, subgraph.values, loading.objects, judge)
    exposure.check_classes_as_values(subgraph.start)
    exposure.check_held_values()
    reasons |= {spellings.get(name, name): why for name, why in exposure.reasons.items()}
    refused.update(reasons, (spellings[name] for name in exposed))
    if refused and not stand_ins:
        raise untrusted(sorted(refused), reasons)
    loading.withheld = exposure.nodes
    exposed |= exposure.names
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
        self.result = Loading(graph, LoadTrust(policy))
        self.result.find_holder = renames.find_holder
        self.found: dict[str, Any] = {}  # all that names lead to, whether or not it is admitted
        self._to_judge: list[tuple[str, str, Any]] = []  # a name, its spelling, an object or site
        for obj in renames.objects:
            policy.add(obj)

    def target(self, name: str) -> Renamed:
        target = self._renames.apply(name)
        if target.holder is ABSENT and lookup.find(target.name) is ABSENT:
            local = self._renames.local_class(target.name)  # which needs no rename
            return target if local is ABSENT else Renamed("", local)
        return target

    def is_judged(self, target: Renamed) -> bool:
        """False for what the caller has given, and for what is in that."""
        return target.holder is ABSENT or not self._policy.was_given("", target.holder)

    def spelling(self, target: Renamed) -> str:
        """The name that `trust` would need."""
        if target.holder is ABSENT:
            return target.name
        return ".".join(filter(None, [lookup.plain_name(target.holder), target.name]))

    def look_up(self, name: str, target: Renamed, is_site: bool) -> None:
        """Record what a name leads to, and whether that is admitted without a look at its code."""
        if target.holder is ABSENT:
            module, _, qualname = target.name.partition(":")
            holder = sys.modules.get(module)
        else:
            holder = target.holder
            qualname = target.name
        spelling = self.spelling(target)
        given = ABSENT if self.is_judged(target) else target.holder
        if is_site and qualname:
            site = nested_functions.find(holder, qualname)
            if site is None:
                self.result.missing[name] = why_missing(spelling, self._renames.script)
            elif self._policy.admits_site(spelling, site.module, site.qualname) or _is_inside(
                f"{site.module}:{site.qualname}", given
            ):
                self.result.sites[name] = site
            else:
                self._to_judge.append((name, spelling, site))
            return
        obj = lookup.follow(holder, qualname) if qualname else holder
        if obj is ABSENT:
            self.result.missing[name] = why_missing(spelling, self._renames.script)
        elif obj is not given and not lookup.is_code_or_singleton(obj):
            self.result.missing[name] = f"it is now a {type(obj).__name__}"
        else:
            self.found[name] = obj
            is_given = obj is given or _is_inside(lookup.plain_name(obj), given)
            if is_given or self._policy.admits(spelling, obj):
                self.result.objects[name] = obj
            else:
                self._to_judge.append((name, spelling, obj))

    def _is_always_bound(self, name: str, subgraph: Subgraph) -> bool:
        """Whether the file holds a function only as a method of new instances of its class."""
        owner = lookup.owner_of(self.found[name])
        graph = subgraph.graph

        def binds(node: nodes.Node) -> bool:
            receiver = graph.node_of(node.values()[-1]) if node.codec_name == "method" else None
            cls = self.found.get(receiver.cls) if isinstance(receiver, nodes.Object) else None
            is_instance = lookup.is_class(cls) and owner in cls.__mro__  # type: ignore[union-attr]
            return is_instance or node.codec_name == "method_getter"

        ref = nodes.Ref(name=name)
        stored = map(graph.nodes.__getitem__, subgraph.order if owner else ())
        holders = [node for node in stored if ref in node.values()]
        return bool(holders) and all(map(binds, holders))

    def judge_code(self, judge: Judge, subgraph: Subgraph) -> dict[str, str]:
        """Admit the code that only computes. Returns the other names, with any reason."""
        reasons = {}
        for name, spelling, found in self._to_judge:
            if isinstance(found, Site):
                reason = judge.of_site(found, _stored_codes(name, found, subgraph))
            else:
                reason = judge.of_named(found, is_bound=self._is_always_bound(name, subgraph))
            if reason == "":
                (self.result.sites if isinstance(found, Site) else self.result.objects)[name] = (
                    found
                )
            else:
                reasons[spelling] = reason or ""
        return reasons


def _stored_codes(name: str, site: Site, subgraph: Subgraph) -> list[types.CodeType]:
    """Those of a site's functions that the file may mean."""
    if site.is_alone:
        return site.candidates
    stored = map(subgraph.graph.nodes.__getitem__, subgraph.order)
    wanted = {n.fingerprint for n in stored if type(n) is nodes.Closure and n.site == name}
    return [code for code in site.candidates if site.fingerprint(code) in wanted]


def _is_inside(name: str, holder: Any) -> bool:
    """What `rename` gave brings along what is written in it, and not what it inherits."""
    return holder is not ABSENT and name.startswith(f"{lookup.plain_name(holder)}.")
