"""Run the programs in the manual of each release on today's code. Exits with 1 on a failure.

    python tests/frozen/old_manuals.py

It takes the manuals from the git history, so it needs a full clone, and `make test` leaves it out.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support.manual import examples  # noqa: E402

RELEASES = {"1.0": "a9f5a86", "1.1": "d16e837"}
# These pages show a function being refused, for which it must now have an effect (CHANGELOG.md).
WITH_AN_EFFECT = ("def warm_up(step):\n", "def warm_up(step):\n    open('log', 'a').close()\n")
UPGRADES = {
    ("1.1", "docs/how-to/fix-a-load.md"): WITH_AN_EFFECT,
    ("1.1", "docs/loading-anywhere.md"): WITH_AN_EFFECT,
}


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


def failure_of(steps):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "page.py").write_text("\n".join(steps))
        done = subprocess.run(
            [sys.executable, "page.py"], cwd=folder, capture_output=True, text=True, check=False
        )
    return done.stderr[-2000:] if done.returncode else ""


failures = 0
for release, commit in RELEASES.items():
    for page in git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split():
        steps = examples(git("show", f"{commit}:{page}")) if page.endswith(".md") else []
        if upgrade := UPGRADES.get((release, page)):
            steps = [step.replace(*upgrade) for step in steps]
        if steps:
            failure = failure_of(steps)
            print(release, page, f"FAILED\n{failure}" if failure else "ok", flush=True)
            failures += bool(failure)
sys.exit(1 if failures else 0)
