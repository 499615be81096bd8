"""The rules of docs/architecture.md and CONTRIBUTING.md that can be read off the source."""

import ast
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "pyjaxckpt"
LAYERS = [
    "_errors _version _threads _progress _collector",
    "_storage",
    "_format",
    "_arrays",
    "_objects",
    "_outline _steps",
    "_agreement _collective _directory _draft _peers _queue",
    "_background _info _load _load_arrays _load_into _save _verify",
    "_manager _retention _convert _conformance",
    "_cli",
    "__init__ __main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
FILES = sorted(PACKAGE.rglob("*.py"))


def imports(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(PACKAGE)))
def test_a_module_uses_only_what_it_may(file):
    rank = RANK[file.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    for name in imports(file):
        top, _, rest = name.partition(".")
        assert top not in ("pickle", "cloudpickle", "dill", "marshal", "shelve")
        assert top != "jax" or rank > RANK["_format"]
        assert not name.startswith("jax._src") or file.name == "jax_internals.py"
        if top == "pyjaxckpt":
            assert RANK[rest.partition(".")[0]] <= rank, name
    used = {n.id for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Name)}
    assert not used & {"eval", "exec", "__import__"}
