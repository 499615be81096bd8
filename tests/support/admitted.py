"""List what the default policy admits from each library.

python tests/support/admitted.py            prints the list for this environment
python tests/support/admitted.py --update   adds it to tests/objects/admitted.txt
"""

import importlib
import pkgutil
import sys
import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

from pyjaxckpt._objects.libraries import LIBRARIES, library_of
from pyjaxckpt._objects.reflect import lookup, sites, source
from pyjaxckpt._objects.trust.policy import Policy

LIST = Path(__file__).parents[1] / "objects" / "admitted.txt"
HEADER = """\
# All that the default policy admits from each library, over the releases that are tested.
# `f>g` is the function g nested in f. To add a release, run this with it and read the diff:
#     python tests/support/admitted.py --update
"""


def import_libraries():
    """The public modules, and all under a listed one, which a program may have imported."""
    for library in LIBRARIES.values():
        for module in library.public:
            importlib.import_module(module)
        for prefix in (*library.classes, *library.functions):
            _import_beneath(prefix)


def _import_beneath(name):
    try:
        module = importlib.import_module(name)
    except ImportError:  # it is not in this release, or it needs an optional package
        return
    for found in pkgutil.iter_modules(vars(module).get("__path__", []), f"{name}."):
        if "test" not in found.name and not found.name.endswith(lookup.MAIN):
            _import_beneath(found.name)


def _reachable(module):
    """Each qualified name that leads somewhere, with its object."""
    queue, seen = [name for name in vars(module) if type(name) is str], set()
    for qualname in queue:
        obj = lookup.follow(module, qualname)
        if obj is lookup.ABSENT or not lookup.is_code_or_singleton(obj) or id(obj) in seen:
            continue
        seen.add(id(obj))
        yield qualname, obj
        if lookup.is_class(obj):
            if library_of(lookup.home_of(obj)):
                queue += [f"{qualname}.{member}" for member in vars(obj)]
        elif "__wrapped__" in lookup.own_dict(obj):
            queue.append(f"{qualname}.__wrapped__")


def _spelling(name, obj):
    """One spelling for all re-exports."""
    own = lookup.plain_name(obj)
    return own if library_of(lookup.home_of(obj)) and not own.endswith((":", ">")) else name


def _nested(name, module, policy):
    if not policy.admits_site(f"{name}:any", name, "any") and not any(
        listed.startswith(f"{name}:") for listed in library_of(name).listed
    ):
        return
    whole = source.module_code(vars(module))
    for qualname in (
        {sites.qualname_of(code) for code in source.nested_codes(whole)} if whole else ()
    ):
        last = qualname.rpartition(".")[2]
        is_function = "<" in qualname and (last == "<lambda>" or "<" not in last)
        if is_function and policy.admits_site(f"{name}:{qualname}", name, qualname):
            yield f"{name}:{qualname.replace('.<locals>.', '>')}"


def admitted():
    policy, found, judged = Policy(()), set(), {}
    for name, module in sorted(sys.modules.items()):
        if not library_of(name) or not lookup.is_module(module):
            continue
        for qualname, obj in _reachable(module):
            if id(obj) in judged or _is_plain_value(obj):
                continue
            judged[id(obj)] = obj
            if policy.admits(f"{name}:{qualname}", obj):
                found.add(_spelling(f"{name}:{qualname}", obj))
        found.update(_nested(name, module, policy))
    return found


def _is_plain_value(obj):
    """Bare markers, type variables, and the standard library's classes."""
    return lookup.package_of(lookup.home_of(obj)) in sys.stdlib_module_names and (
        lookup.is_class(obj) or not callable(obj)
    )


def parse(text):
    names = set()
    for word in " ".join(line for line in text.splitlines() if line[:1] != "#").split():
        if word.endswith(":"):
            module = word
        else:
            names.add(module + word)
    return names


def show(names):
    by_module = defaultdict(list)
    for name in sorted(names):
        module, _, qualname = name.partition(":")
        by_module[module].append(qualname)
    wrap = textwrap.TextWrapper(100, subsequent_indent="    ", break_long_words=False).fill
    return "".join(f"{wrap(f'{m}: ' + ' '.join(by_module[m]))}\n" for m in sorted(by_module))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    import_libraries()
    if sys.argv[1:] == ["--update"]:
        before = parse(LIST.read_text()) if LIST.exists() else set()
        LIST.write_text(HEADER + show(before | admitted()))
    else:
        print(show(admitted()), end="")
