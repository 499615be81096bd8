"""The rules of docs/architecture.md and CONTRIBUTING.md that can be read off the source."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "pyjaxckpt"
FILES = sorted(PACKAGE.rglob("*.py"))
WITHOUT_JAX = ("_runtime", "_storage", "_format", "_io", "_weights", "_inspect", "_convert", "_cli")
PRIVATE_IN_JAX = {"_impl", "_jit_info", "aval", "default_registry", "from_node_data_and_children"}
PRIVATE_IN_CPYTHON = {"__basicsize__", "__flags__", "_getframe", "_register_atexit"}
PRIVATE_IN_DRIVERS = {
    "_call",
    "_call_s3",
    "_is_zonal_bucket",
    "_request",
    "_should_use_grpc_write_path",
    "_strip_protocol",
}


def documented_layers(heading):
    """The first column of a table in the document, which is the only list of the layers."""
    section = (ROOT / "docs/architecture.md").read_text().split(f"## {heading}\n")[1]
    rows = re.findall(r"(?m)^\| (`[^|]*) \|", section.split("\n## ")[0])
    return {name: rank for rank, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


LAYERS = documented_layers("Layers")
OBJECT_LAYERS = documented_layers("Inside `_objects/`")


def rank(module):
    """Of a dotted name inside the package."""
    top, inner, *_ = *module.split("."), "__init__"
    return LAYERS[top], OBJECT_LAYERS.get(inner, -1) if top == "_objects" else 0


def imports(file):
    package = ".".join(file.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def entries(folder):
    return {file.relative_to(folder).parts[0].removesuffix(".py") for file in folder.rglob("*.py")}


def test_the_document_lists_every_layer_and_no_other():
    assert entries(PACKAGE) == set(LAYERS)
    assert entries(PACKAGE / "_objects") - {"__init__"} == set(OBJECT_LAYERS)


def test_the_tests_mirror_the_package():
    folders = {name for name in LAYERS if (PACKAGE / name).is_dir()}
    assert {name.removeprefix("_") for name in folders} <= entries(ROOT / "tests")


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(PACKAGE)))
def test_a_module_uses_only_what_it_may(file):
    module = ".".join(file.relative_to(PACKAGE).with_suffix("").parts)
    for name in imports(file):
        top, _, rest = name.partition(".")
        assert top not in ("pickle", "cloudpickle", "dill", "marshal", "shelve")
        assert top != "jax" or not module.startswith(WITHOUT_JAX)
        assert not name.startswith("jax._src") or file.name == "jax_internals.py"
        assert top != "dis" or file.parent.name == "cpython"
        if top == "pyjaxckpt":
            assert rank(rest) <= rank(module), name
    used = {n.id for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Name)}
    assert not used & {"eval", "__import__"}
    assert "exec" not in used or module == "_source.namespaces"
    attributes = {
        n.attr for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Attribute)
    }
    assert not attributes & PRIVATE_IN_JAX or file.name == "jax_internals.py"
    assert not attributes & PRIVATE_IN_CPYTHON or file.parent.name == "cpython"


def attributes_and_strings(file):
    """Yield the attributes of objects other than `self`, and the strings, for `getattr`."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_one_file_names_the_private_methods_of_drivers():
    used = {file: PRIVATE_IN_DRIVERS.intersection(attributes_and_strings(file)) for file in FILES}
    users = {file: names for file, names in used.items() if names}
    assert users == {PACKAGE / "_storage/driver_internals.py": PRIVATE_IN_DRIVERS}
