"""Fuzz the calls that read a file. Exits with 1 if anything was found."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--folder", type=Path, help="keeps the corpus and the findings")
    parser.add_argument("--blind", action="store_true", help="no coverage, and so no atheris")
    arguments = parser.parse_args()
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="pyjaxckpt-fuzz-"))).resolve()
    findings, current, tally, log = (folder / n for n in ("findings", "current", "tally", "log"))
    findings.mkdir(parents=True, exist_ok=True)
    (folder / "corpus").mkdir(exist_ok=True)
    tally.write_bytes(b"")
    print(f"Fuzzing for {arguments.seconds:g} s in {folder}", flush=True)

    deadline = time.monotonic() + arguments.seconds
    while (left := deadline - time.monotonic()) > 0:
        current.unlink(missing_ok=True)
        command = [sys.executable, "-m", "fuzz.worker", folder, str(left)]
        with log.open("wb") as output:
            status = subprocess.call(
                [*command, "blind" if arguments.blind else "guided"],
                cwd=ROOT,
                env={**os.environ, "JAX_PLATFORMS": "cpu"},
                stdout=output,
                stderr=output,
            )
        if not current.exists():
            sys.exit(f"The fuzzer did not start:\n{log.read_text(errors='replace')}")
        if status:  # a crash, a hang or too much memory
            name = f"died-{len(list(findings.glob('died-*.txt')))}"
            current.rename(findings / f"{name}.jaxckpt")
            (findings / f"{name}.txt").write_bytes(log.read_bytes()[-20_000:])

    results, found = tally.read_bytes(), sorted(findings.glob("*.txt"))
    print(f"{len(results):,} inputs, of which {results.count(b'+'):,} loaded.")
    print(f"{len(found)} findings.", *found, sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
