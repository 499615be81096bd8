"""One fuzzing process. `run.py` starts it, and starts another if an input kills it."""

import faulthandler
import importlib
import os
import pkgutil
import random
import sys
import time
import traceback
from pathlib import Path

HANG_SECONDS = 60
READING_LAYERS = ("_format", "_io", "_weights", "_arrays", "_objects", "_programs")


def _import_readers():
    import pyjaxckpt

    for module in pkgutil.walk_packages(pyjaxckpt.__path__, "pyjaxckpt."):
        if module.name.split(".")[1] in READING_LAYERS:
            importlib.import_module(module.name)
    return pyjaxckpt.load, pyjaxckpt.load_arrays, pyjaxckpt.info, pyjaxckpt.verify


def _record(folder, data, error):
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if f"{os.sep}pyjaxckpt{os.sep}" in frame.filename] or frames
    name = f"{type(error).__name__}-{Path(last[-1].filename).stem}-{last[-1].name.strip('<>')}"
    if not (path := folder / "findings" / f"{name}.jaxckpt").exists():
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error, limit=-30)))


def main(folder, seconds, guided):
    if guided:
        import atheris

        with atheris.instrument_imports(include=["pyjaxckpt"], enable_loader_override=False):
            _import_readers()
    from . import mutate, seeds, target

    files = seeds.files(seeds.core_trees() + seeds.library_trees()) + seeds.program_files()
    mutator, loadable = mutate.Mutator(files), list(files)
    sound_modules = set().union(*map(target.modules_of, files))
    deadline = time.monotonic() + seconds
    tally = open(folder / "tally", "ab", buffering=0)  # noqa: SIM115

    def test(data):
        (folder / "current").write_bytes(data)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        loaded, escaped = target.exercise(data, sound_modules)
        faulthandler.cancel_dump_traceback_later()
        for error in escaped:
            _record(folder, data, error)
        tally.write(b"+" if loaded else b"-")
        if loaded and len(data) < 20_000:
            loadable.append(data)
            del loadable[len(files) : -2000]
        if time.monotonic() > deadline:
            os._exit(0)

    def next_input(data, max_size, seed):
        rng = random.Random(seed)
        if guided and rng.random() < 0.1:
            return atheris.Mutate(data, max_size)
        # Most of libFuzzer's corpus is refused early, so keep going back to files that load.
        start = rng.choice([data, rng.choice(files), rng.choice(loadable)])
        return mutator.mutate(start, rng)[:max_size]

    if not guided:
        faulthandler.enable()
        while True:
            test(next_input(random.choice(files), None, random.getrandbits(64)))
    for number, file in enumerate(files):
        (folder / "corpus" / f"seed-{number}").write_bytes(file)
    flags = ["-max_len=200000", "-rss_limit_mb=4096", f"-artifact_prefix={folder}{os.sep}"]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *flags], test, custom_mutator=next_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3] == "guided")
