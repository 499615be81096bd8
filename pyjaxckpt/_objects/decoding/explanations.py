"""What a load says of names that it does not trust or cannot find, and what to do about them."""

import collections
import dataclasses
import functools
import importlib.util
import itertools
import sys
from collections.abc import Mapping

from ..._errors import UntrustedError
from ..._format import fingerprints
from ..._io.document import Document
from ..._runtime.display import bullets, one_line
from ..libraries import is_own, library_of
from ..reflect import lookup, scripts
from ..reflect.lookup import ABSENT, MAIN
from ..reflect.private_names import is_private
from ..trust.policy import Policy, is_data_class
from .renames import Renames

_MOST_SHOWN = 40
_MOST_SPELT = 3
_TOO_BROAD = ("jax", "jaxlib", "numpy")


def untrusted(names: list[str], reasons: Mapping[str, str]) -> UntrustedError:
    packages = sorted({_package_of(name) for name in names})
    grants = grants_for(names)
    lines = [
        name + _where_defined(name) + _reason(reasons.get(name, ""))
        for name in sorted(names, key=_is_private)
    ]
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more, in this error's `names`"]
    whole = [grant for grant in grants if ":" not in grant]
    advice = [f"That admits every class and function that is defined in {', '.join(whole)}."]
    advice += ["To admit only what this file names, pass this error's `names` instead."]
    return UntrustedError(
        f"the checkpoint refers to code that is not trusted, from {', '.join(packages)}:"
        f"{bullets(lines)}\n"
        "If you know where the file came from and expect these in it, add this to the load:\n"
        f"    trust={grants!r}\n"
        + " ".join([*(advice if whole else ()), *_causes(names)] or ["That admits only these."])
        + "\nstand_ins=True loads the rest without them, and load_arrays needs no trust at all.",
        names,
    )


def grants_for(names: list[str] | tuple[str, ...]) -> list[str]:
    """The shortest `trust` for these names: their packages, where it is sound to offer those."""
    by_package = collections.defaultdict(list)
    for name in names:
        by_package[_package_of(name)].append(name)
    grants: set[str] = set()
    for package, group in by_package.items():
        module = _module_to_offer(package, group)
        policy = Policy([module] if module else [])
        grants.update(module if module and _covers(policy, name) else name for name in group)
    return sorted(grants)


def _module_to_offer(package: str, names: list[str]) -> str:
    if package in sys.stdlib_module_names or package == "pyjaxckpt" or not package.isidentifier():
        return ""
    if not library_of(package):
        return package
    # These hold much that does harm, so only as much of one is offered as spares a long list.
    levels = zip(*(_home_of(name).split(".") for name in names))
    common = (words[0] for words in itertools.takewhile(lambda w: len(set(w)) == 1, levels))
    module = ".".join(common).removesuffix("._src")
    return module if len(names) > _MOST_SPELT and module not in _TOO_BROAD else ""


def _covers(policy: Policy, name: str) -> bool:
    obj = lookup.find(name)
    return policy.was_given(name, obj) if callable(obj) else policy.grants(name)


def _home_of(name: str) -> str:
    obj = lookup.find(name)
    is_unnamed = obj is ABSENT or isinstance(obj, (property, functools.cached_property))
    return name.partition(":")[0] if is_unnamed else lookup.home_of(obj)


def _package_of(name: str) -> str:
    return lookup.package_of(_home_of(name))


def _is_private(name: str) -> bool:
    return not lookup.is_public(name.replace(":", "."))


def _reason(text: str) -> str:
    return f" ({one_line(text, 200)})" if text else ""


def _where_defined(name: str) -> str:
    is_elsewhere = _package_of(name) != lookup.package_of(name.partition(":")[0])
    return f" (defined in {lookup.home_of(lookup.find(name))})" if is_elsewhere else ""


def _causes(names: list[str]) -> list[str]:
    """Why names that a user would expect to load do not."""
    absent = {n.partition(":")[0] for n in names} - set(sys.modules)
    # Only where that explains a third of a package's names is it likely to be the user's.
    balance: collections.Counter[str] = collections.Counter()
    for name in names:
        balance[_package_of(name)] += 2 if _would_load_if_own(name) else -1
    installed = [package for package, count in balance.items() if count >= 0]
    causes = []
    lacking = sorted({lookup.package_of(module) for module in absent if not _can_import(module)})
    if lacking:
        listed = one_line(", ".join(lacking), 200)
        causes.append(f"That is not enough here, since this program cannot import {listed}.")
    elif absent:
        causes.append(
            "Your own model classes need no trust once their module is imported, and this program"
            f" has not imported {one_line(', '.join(sorted(absent)), 200)}."
        )
    for package in sorted(installed):
        causes.append(
            f"{package} is installed and not editable, so it does not count as your own code. If it"
            " is yours, call pyjaxckpt.trust(__name__) in its __init__.py."
        )
    return causes


def _can_import(module: str) -> bool:
    """Only its package is looked for, which runs nothing."""
    package = lookup.package_of(module)
    return package in sys.modules or importlib.util.find_spec(package) is not None


def ways_without_code(document: Document, renames: Renames) -> list[str]:
    """What else a user can do whose code is missing, or does not fit the file."""
    graph = document.graph
    sites = {node.own_name for node in graph.nodes if node.names_a_site}
    wanted = (n.partition(".<")[0] if n in sites else n for n in document.contents.names)
    missing = [name for name in wanted if renames.find(name) is ABSENT]
    recorded = fingerprints.read(document.contents.libraries)
    own = {name.partition(":")[0] for name in recorded} | {MAIN}
    ways = []
    if graph.source:
        ways.append(
            "This file carries the source of its code. Read that with `pyjaxckpt source FILE`, and"
            " then call load_with_source(path, digest)."
        )
    elif any(name.partition(":")[0] in own for name in missing):
        ways.append("A file that is saved with source=True needs none of its author's code.")
    if graph.programs and missing:
        names = one_line(", ".join(repr(program.name) for program in graph.programs), 200)
        ways.append(f"This file has programs, which load_program runs without any code: {names}.")
    return ways


def _would_load_if_own(name: str) -> bool:
    module, _, qualname = name.partition(":")
    package = lookup.package_of(module)
    outer = lookup.find(f"{module}:{qualname.split('.')[0]}")
    if is_own(module) or library_of(module) or package in sys.stdlib_module_names:
        return False
    return lookup.is_class(outer) and (dataclasses.is_dataclass(outer) or is_data_class(outer))


def why_missing(name: str, script: str) -> str:
    """`script` is the name under which the script that saved the file could be imported."""
    module, _, qualname = name.partition(":")
    if "<locals>" in qualname and qualname[-1] != ">" and qualname.rpartition(".")[2][0].isupper():
        return "it was defined inside a function, so it cannot be found by name"
    if "#" in qualname and lookup.is_class(lookup.find(name.partition("#")[0])):
        return "its name had been given to a class with other code before the file was saved"
    if module == MAIN:
        reason = "this script or notebook has not defined it, and loading never runs another"
        if script and not (scripts.imported_as(script) or scripts.is_running(script)):
            reason += f". If the script {script} is yours, import it before the load"
    else:
        reason = "it does not exist in this program"
    outermost = qualname.partition(".")[0]
    for other in filter(
        lambda m: m != module and is_own(m) and not is_private(m), list(sys.modules)
    ):
        if lookup.plain_name(lookup.find(f"{other}:{outermost}")) == f"{other}:{outermost}":
            line = f"rename={{'{module}:{outermost}': '{other}:{outermost}'}}"
            return f"{reason}. If it is the {outermost} of {other}, pass {line}"
    return reason
