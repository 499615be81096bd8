"""The custom calls that a program may make without trust: JAX's own numerical kernels."""

import re
from collections.abc import Iterable

import jax

from . import jax_internals

_FACTORISATIONS = """geev gees gehrd geqp3 geqrf gesdd gesvd gesvdj getrf gtsv heevd hetrd orgqr
    ormqr potrf syevd sytrd trsm ungqr unmqr"""
_ROUTINE = f"({'|'.join(_FACTORISATIONS.split())})"
# Not the kernels of Pallas, Mosaic, Triton or TensorFlow, which carry code of their own.
_LISTED = re.compile(
    rf"""lapack_[sdcz]{_ROUTINE}_ffi | (cu|hip)solver_{_ROUTINE}_ffi | (cu|hip)sparse_gtsv2_ffi
    | (cu|hip)_(lu_pivots_to_permutation|threefry2x32_ffi|cholesky_update_ffi)
    | (cpu|cu|hip)_(digamma|lgamma)_ffi
    | ApproxTopK | Eigh | LuDecomposition | ProductOfElementaryHouseholderReflectors | Qr
    | Sharding | SPMDFullToShardShape | SPMDShardToFullShape | annotate_device_placement
    | AllocateBuffer | shape_assertion
    | stablehlo\.dynamic_(approx_top_k|reduce_window|rng_bit_generator|top_k)
    | mhlo\.(acos|acosh|asin|asinh|atanh|cosh|erf|sinh|tan|topk)""",
    re.VERBOSE,
)
# Operations that talk to the host, and so count as custom calls.
_TRANSFERS = ("infeed", "outfeed", "recv", "send")


def unlisted(modules: Iterable[jax.export.Exported]) -> list[str]:
    """The targets that need trust. This parses each module, and compiles nothing."""
    found = set()
    for module in modules:
        for operation, target in jax_internals.operations(module):
            if target is not None and not _LISTED.fullmatch(target):
                found.add(target)
            elif operation.rpartition(".")[2] in _TRANSFERS:
                found.add(operation)
    return sorted(found)
