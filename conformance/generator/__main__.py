"""`python -m conformance.generator` rewrites conformance/cases."""

import shutil
from pathlib import Path

from .index import generate

directory = Path(__file__).parents[1] / "cases"
files = generate()
if directory.exists():
    shutil.rmtree(directory)
for name, data in files.items():
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(data)
print(f"{len(files)} files, {sum(map(len, files.values())):,} bytes, in {directory}")
