"""What is done with each input. Anything but a CheckpointError is a finding."""

import io
import random
import warnings

import pyjaxckpt as ckpt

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


def exercise(data):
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
        ]
    )
    calls = [
        lambda: ckpt.loads(data, trust=TRUST),
        lambda: ckpt.loads(data, **{"trust": TRUST, **options}),
        lambda: ckpt.load_arrays(io.BytesIO(data), select=rng.choice([None, select])),
        lambda: ckpt.verify(io.BytesIO(data)),
        lambda: _show(data),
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
