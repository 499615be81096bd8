"""Apply admission_rules.py to all that each known library holds.

python tests/support/admitted.py            prints the answers in this environment, as JSON
python tests/support/admitted.py --update   adds them to the package's admitted.txt
"""

import importlib
import json
import pkgutil
import sys
import typing
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import admission_rules
from support.admission_rules import RULES

from pyjaxckpt._objects.kinds.names import Namer
from pyjaxckpt._objects.libraries import LIBRARIES, library_of
from pyjaxckpt._objects.reflect import lookup, nested_functions, source
from pyjaxckpt._objects.trust import admitted
from pyjaxckpt._runtime.cpython import bytecode

# Public modules that the policy never imports, and that a program may.
EXPORTING = """jax.scipy jax.export flax.nnx.bridge numpy.linalg numpy.random numpy.ma
    numpy.fft""".split()  # noqa: SIM905


def import_libraries():
    """Import all that a program may have. Returns the modules that a load itself can import."""
    importable = set()
    # A library imports more of those that it builds on than they do themselves.
    for package in dict.fromkeys(["numpy", "jax", "equinox", "lineax", "optimistix", *LIBRARIES]):
        for module in sorted(LIBRARIES[package].public):
            is_first = module not in importable
            importlib.import_module(module)
            importable.update(n for n in sys.modules if is_first and lookup.is_within(n, module))
    for library in LIBRARIES.values():
        importable.update(library.imported_by)
        for prefix in (*RULES[library.package].classes, *RULES[library.package].functions):
            _import_beneath(prefix)
    for name in EXPORTING:
        importlib.import_module(name)
    return importable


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
    queue = [name for name in queue if name != "__annotate__"]
    for qualname in queue:
        obj = lookup.follow(module, qualname)
        if obj is lookup.ABSENT or not lookup.is_code_or_singleton(obj) or _is_plain_value(obj):
            continue
        yield qualname, obj
        if id(obj) in seen:
            continue
        seen.add(id(obj))
        if lookup.is_class(obj):
            if library_of(lookup.home_of(obj)):
                queue += [f"{qualname}.{member}" for member in vars(obj)]
        elif "__wrapped__" in lookup.own_dict(obj):
            queue.append(f"{qualname}.__wrapped__")


def _nested(name, module):
    listed = admission_rules.rules_of(name).listed
    if not admission_rules.admits_site(name, "any") and not any(
        one.startswith(f"{name}:") for one in listed
    ):
        return
    whole = source.module_code(vars(module))
    for qualname in (
        {nested_functions.qualname_of(code) for code in bytecode.nested_codes(whole)}
        if whole
        else ()
    ):
        last = qualname.rpartition(".")[2]
        is_written = last == "<lambda>" or ("<" not in last and last != "__annotate__")
        is_function = "<" in qualname and is_written
        if is_function and admission_rules.admits_site(name, qualname):
            yield f"{name}:{qualname}"


def answers(importable):
    """For each admitted name, whether a process that has imported nothing admits it too."""
    namer = Namer()
    found, judged = {}, {}

    def note(name):
        found[name] = "default" if name.partition(":")[0] in importable else "import"

    for module_name, module in sorted(sys.modules.items()):
        library = library_of(module_name)
        if not library or not lookup.is_module(module):
            continue
        for qualname, obj in _reachable(module):
            name = f"{module_name}:{qualname}"
            if id(obj) not in judged:
                judged[id(obj)] = obj, type(obj) is typing.TypeVar or admission_rules.admits(obj)
            if not judged[id(obj)][1]:
                continue
            saved_as = namer.of(obj) if callable(obj) else namer.of_singleton(obj)
            if type(obj) is typing.TypeVar:
                saved_as = f"{obj.__module__}:{obj.__name__}"
            is_exported = module_name in library.public and lookup.is_public(qualname)
            for spelling in {
                saved_as or name,
                *([name] if is_exported and "." not in qualname else []),
            }:
                if library_of(spelling.partition(":")[0]):
                    note(spelling)
        for site in _nested(module_name, module):
            note(site)
    return found


def _is_plain_value(obj):
    """Bare markers, and the standard library's classes."""
    return (
        type(obj) is not typing.TypeVar
        and lookup.package_of(lookup.home_of(obj)) in sys.stdlib_module_names
        and (lookup.is_class(obj) or not callable(obj))
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    now = answers(import_libraries())
    if sys.argv[1:] == ["--update"]:
        admitted.FILE.write_text(admitted.as_text(admitted.recorded() | now))
    else:
        print(json.dumps(now))
