"""What is done with each input. Anything but a CheckpointError is a finding."""

import io
import random
import warnings

import pyjaxckpt as ckpt

from .mutate import unseal
from .seeds import TRUST

_STEPS = [
    "0",
    "1",
    "2",
    "w",
    "a",
    "weight",
    "layers",
    "params",
    "func",
    "[base]",
    "[#0]",
    "[key#0]",
]


def _show(data):
    summary = ckpt.info(io.BytesIO(data))
    return repr(summary), summary._repr_html_(), summary.arrays, summary.names, summary.metadata


def _read_lazily(data):
    with ckpt.Reader(io.BytesIO(data)) as reader:
        reader.load(arrays="lazy", trust=TRUST)
        return [array[...] for array in reader.values()]


def _fill_its_own_tree(data):
    like = ckpt.loads(data, trust=TRUST, arrays="abstract")
    return ckpt.load_into(io.BytesIO(data), like, trust=TRUST)


def modules_of(data):
    """The StableHLO in a valid file."""
    programs = unseal(data)[1].get("graph", {}).get("programs", [])
    return {program.get(member, "") for program in programs for member in ("module", "gradient")}


def _load_program(data, sound_modules):
    if ckpt.info(io.BytesIO(data)).programs and modules_of(data) <= sound_modules:
        repr(ckpt.load_program(io.BytesIO(data), trust=TRUST))


def exercise(data, sound_modules=frozenset()):
    """Returns whether the file loaded, and the errors that should not have come out."""
    rng = random.Random(data)
    select = ".".join(rng.choices(_STEPS, k=rng.choice([1, 1, 2]))).replace(".[", "[")
    options = rng.choice(
        [
            *({"arrays": arrays} for arrays in ("numpy", "jax", "abstract")),
            {"select": select},
            {"replace": {select: None}},
            {"dtype": "bfloat16"},
            {"trust": ()},
            {"trust": (), "stand_ins": True},
        ]
    )
    calls = [
        lambda: ckpt.loads(data, trust=TRUST),
        lambda: ckpt.loads(data, **{"trust": TRUST, **options}),
        lambda: ckpt.load_arrays(io.BytesIO(data), select=rng.choice([None, select])),
        lambda: ckpt.verify(io.BytesIO(data)),
        lambda: _show(data),
        lambda: rng.choice([_read_lazily, _fill_its_own_tree])(data),
        lambda: _load_program(data, sound_modules),
    ]
    worked, escaped = [], []
    for call in calls:
        try:
            with warnings.catch_warnings(action="ignore"):
                call()
            worked.append(call)
        except ckpt.CheckpointError:
            pass
        except Exception as error:
            escaped.append(error)
    return calls[0] in worked, escaped
