"""Find where the known libraries turn a value into the name of an attribute or a module.

python tests/support/census.py            prints each site that has no verdict in census.txt
python tests/support/census.py --update   adds to the package's library_attributes.txt
"""

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
import textwrap
import warnings
from pathlib import Path
from typing import NamedTuple

from pyjaxckpt._format.graph import expressions
from pyjaxckpt._objects.reflect import lookup, nested_functions
from pyjaxckpt._objects.trust.admitted import ATTRIBUTES_FILE, library_attributes, recorded

PACKAGES = ("diffrax", "equinox", "flax", "jax", "jaxopt", "lineax", "optax", "optimistix")
ATTRIBUTES_HEADER = """\
# The attributes that the known libraries' admitted code takes from its variables, over the releases
# that are tested. A value that such code can reach must have no member of these names with effects.
# To add a release, run this with it:
#     python tests/support/census.py --update
"""
FILE = Path(__file__).with_name("census.txt")
# Each such function, with the position of the argument that is the name.
TAKERS = {
    **dict.fromkeys(("getattr", "setattr", "delattr", "__setattr__", "__delattr__"), 1),
    **dict.fromkeys(("__getattribute__", "getattr_static"), 1),
    **dict.fromkeys(("attrgetter", "methodcaller", "eval", "exec", "__import__"), 0),
    "import_module": 0,
}
_ASSIGNMENTS = (ast.AnnAssign, ast.AugAssign, ast.NamedExpr)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Function(NamedTuple):
    """A function at the top of a module or a class, with all that is nested in it."""

    module: str
    qualname: str
    node: ast.AST
    file: str

    @property
    def name(self):
        return f"{self.module}:{self.qualname}"

    @property
    def key(self):
        """It changes with any edit but one of comments or layout."""
        return f"{self.name} {hashlib.sha256(ast.unparse(self.node).encode()).hexdigest()[:8]}"


def versions():
    return " ".join(f"{package}=={importlib.metadata.version(package)}" for package in PACKAGES)


def modules_of(package):
    (root,) = map(Path, importlib.util.find_spec(package).submodule_search_locations)
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        if not any("test" in part.split("_") or part == "tests" for part in parts):
            with warnings.catch_warnings(action="ignore"):
                yield ".".join(parts).removesuffix(".__init__"), file, ast.parse(file.read_bytes())


@functools.cache
def functions_of(package):
    found = []
    for module, file, tree in modules_of(package):
        pending = [("", tree)]
        for prefix, holder in pending:
            for node in ast.iter_child_nodes(holder):
                if isinstance(node, FUNCTIONS):
                    found.append(Function(module, prefix + node.name, node, str(file)))
                elif isinstance(node, ast.ClassDef):
                    pending.append((f"{prefix}{node.name}.", node))
                elif isinstance(node, (ast.If, ast.Try, ast.ExceptHandler, ast.With)):
                    pending.append((prefix, node))
    return found


def called_name(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


@functools.cache
def calls_in(function):
    return [node for node in ast.walk(function.node) if isinstance(node, ast.Call)]


def names_taken(function):
    """The expressions, other than constants, that the function uses as a name or a format."""
    for call in calls_in(function):
        name = called_name(call)
        if name in ("format", "format_map") and isinstance(call.func, ast.Attribute):
            taken = [call.func.value]
        elif name in TAKERS and (name != "eval" or isinstance(call.func, ast.Name)):
            is_bound = name.startswith("__") and "super()" in ast.unparse(call.func)
            taken = call.args[0 if is_bound else TAKERS[name] :][:1]
        else:
            continue
        yield from (node for node in taken if not _is_constant(node, function))


def _is_constant(node, function):
    """Whether it is a literal, or a variable that is only ever given one."""
    if not isinstance(node, ast.Name):
        return isinstance(node, ast.Constant)
    nodes = list(ast.walk(function.node))
    stores = [n for n in nodes if getattr(n, "id", getattr(n, "arg", None)) == node.id]
    stores = [n for n in stores if not isinstance(getattr(n, "ctx", None), ast.Load)]
    assignments = (n for n in nodes if isinstance(n, ast.Assign))
    literal = [a.targets[0] for a in assignments if isinstance(a.value, ast.Constant)]
    return bool(stores) and all(store in literal for store in stores)


@functools.cache
def sites():
    everything = (function for package in PACKAGES for function in functions_of(package))
    return [function for function in everything if any(names_taken(function))]


def verdicts():
    """Each site's key with its verdict, and the versions that were read."""
    lines = [line for line in FILE.read_text().splitlines() if line and line[0] != "#"]
    pairs = (line.split(" ", 1) for line in lines[1:])
    return {key: verdict for verdict, key in pairs}, lines[0]


def _inputs_of(function, expressions):
    """The parameters that some expressions may depend on, those of inner functions included."""
    nodes = list(ast.walk(function.node))
    flows = [(n.targets, n.value) for n in nodes if isinstance(n, ast.Assign)]
    flows += [([n.target], n.value) for n in nodes if isinstance(n, _ASSIGNMENTS) and n.value]
    flows += [([n.target], n.iter) for n in nodes if isinstance(n, (ast.For, ast.comprehension))]
    wanted = _variables(expressions)
    while True:
        sources = [value for targets, value in flows if _variables(targets) & wanted]
        if _variables(sources) <= wanted:
            return wanted & {node.arg for node in nodes if isinstance(node, ast.arg)}
        wanted |= _variables(sources)


def _variables(trees):
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _arguments_for(call, callee, parameters):
    """What a call may pass for some parameters of a function of that name."""
    signature = callee.node.args
    positional = [one.arg for one in signature.posonlyargs + signature.args if one.arg != "self"]
    named = {*positional, *(one.arg for one in signature.kwonlyargs)}
    rest, rest_keywords = (one and one.arg for one in (signature.vararg, signature.kwarg))
    for position, argument in enumerate(call.args):
        reached = {*positional[position : position + 1]} or {rest}
        if parameters & ({*positional, rest} if isinstance(argument, ast.Starred) else reached):
            yield argument
    for keyword in call.keywords:
        reached = {keyword.arg if keyword.arg in named else rest_keywords}
        if parameters & (reached if keyword.arg else {*named, rest_keywords}):
            yield keyword.value


def name_takers(ends=()):
    """Each function whose arguments or fields can become a name at a site with the verdict `data`.

    A call of `x.f()` counts as one of every `f` in that library. The callers of the names that
    begin with one of `ends` are not looked for.
    """
    known, _ = verdicts()
    found = {}
    for site in sites():
        verdict, _, parameters = known.get(site.key, "data").rstrip(")").partition("(")
        if verdict == "data":
            found[site] = {*parameters.split(",")} - {""} or _inputs_of(site, [*names_taken(site)])
    pending = list(found)
    for callee in (function for function in pending if not function.name.startswith(ends)):
        owner, _, last = callee.qualname.rpartition(".")
        calls = _calls_by_name(callee.module.partition(".")[0])
        passing = [
            (caller, list(_arguments_for(call, callee, found[callee])))
            for caller, call in calls.get(owner if last == "__init__" else last, [])
            if last == "__init__" or not owner or isinstance(call.func, ast.Attribute)
        ]
        for caller, call in calls.get(owner, []) if "self" in found[callee] else []:
            passing.append((caller, [*call.args, *(keyword.value for keyword in call.keywords)]))
        for caller, passed in passing:
            inputs = _inputs_of(caller, passed) if passed else set()
            if not inputs <= found.get(caller, set()):
                found[caller] = found.get(caller, set()) | inputs
                pending.append(caller)
    return {function: inputs for function, inputs in found.items() if inputs}


@functools.cache
def _calls_by_name(package):
    calls = {}
    for function in functions_of(package):
        for call in calls_in(function):
            calls.setdefault(called_name(call), []).append((function, call))
    return calls


def attributes_taken():
    """The attributes that code in the files of admitted names takes from its variables."""
    files = {file for file, _ in admitted_code()}
    names = set()
    for function in (f for package in PACKAGES for f in functions_of(package) if f.file in files):
        nodes = list(ast.walk(function.node))
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        reads = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Load))
        names.update(read.attr for read in reads if _variables([read.value]) & local)
    # NumPy's functions, such as `sum`, call the method of that name on anything but an array.
    return {name for name in names if not name.startswith("__")} | expressions.ARRAY_METHODS


@functools.cache
def admitted_code():
    """By file and name, each function that an admitted name leads to, with those names."""
    found = {}
    for name in recorded():
        with contextlib.suppress(ImportError):
            importlib.import_module(name.partition(":")[0])
        outer, is_nested, _ = name.partition(".<locals>")
        value = lookup.find(outer)
        classes = value.__mro__ if lookup.is_class(value) and not is_nested else ()
        for member in [m for cls in classes for m in vars(cls).values()] or [value]:
            functions = list(nested_functions.functions_behind(getattr(member, "__func__", member)))
            for code in (function.__code__ for function in functions):
                key = code.co_filename, code.co_qualname.partition(".<locals>")[0]
                found.setdefault(key, set()).add(name)
    return found


if __name__ == "__main__":
    if sys.argv[1:] == ["--update"]:
        names = " ".join(sorted(attributes_taken() | library_attributes()))
        ATTRIBUTES_FILE.write_text(f"{ATTRIBUTES_HEADER}{textwrap.fill(names, 100)}\n")
        sys.exit()
    known, _ = verdicts()
    for site in sites():
        if site.key not in known:
            print(site.key, "|", "; ".join(dict.fromkeys(map(ast.unparse, names_taken(site)))))
