"""Write stored source out as files that a program can import. It imports no JAX."""

import ast
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from .._format import scalars
from .._format.graph.source import VALUE_GETTER, Source
from .._objects.reflect.lookup import MAIN
from . import vetting

_VALUES_FOLDER = "stored-values"  # which no module can be called
# Python takes a coding declaration only from the first two lines, so the text cannot have one.
_HEADER = "# Written by `pyjaxckpt source`, from the source with this digest:\n# {digest}\n"
_GETTER = """\
def {name}(number):
    import pathlib, pyjaxckpt

    folder = pathlib.Path(__file__).resolve().parents[{depth}] / {folder!r}
    return pyjaxckpt.load(folder / f"{{number}}.jaxckpt", trust={packages!r}, rename={rename!r})


"""


def files_of(source: Source, script: str) -> dict[str, bytes]:
    """Each file by its path in the folder. `script` is the name to give the module `__main__`."""
    modules = [(script if name == MAIN else name, text) for name, text in source.modules]
    renamed = structs.replace(source, modules=modules)
    renamed.check()
    vetting.check_names(renamed)
    packages = {
        name.rsplit(".", count)[0] for name, _ in modules for count in range(1, name.count(".") + 1)
    }
    texts = dict.fromkeys(sorted(packages), "") | dict(modules)
    rename = {MAIN: script} if MAIN in source.packages else {}
    header = _HEADER.format(digest=source.digest)
    files = {}
    for name, text in texts.items():
        path = vetting.path_of(name, renamed)
        getter = _GETTER.format(
            name=VALUE_GETTER,
            depth=path.count("/"),
            folder=_VALUES_FOLDER,
            packages=renamed.packages,
            rename=rename,
        )
        files[path] = (header + _with_getter(name, text, getter)).encode()
    for number, value in enumerate(source.values):
        files[f"{_VALUES_FOLDER}/{number}.jaxckpt"] = scalars.parse_bytes(value)
    return files


def _with_getter(module: str, text: str, getter: str) -> str:
    first = vetting.parsed(module, text).body[:1]
    if VALUE_GETTER not in text:
        return text
    is_future = first and isinstance(first[0], ast.ImportFrom) and first[0].module == "__future__"
    lines = text.split("\n")
    count = first[0].end_lineno if is_future else 0
    return "\n".join([*lines[:count], getter + "\n".join(lines[count:])])


def write(files: Mapping[str, bytes], folder: Path) -> None:
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / path, "xb") as stream:  # two names may differ only in their case
            stream.write(data)
