"""The standard library's plain values and pure functions."""

from .library import names

NAMES = names(
    {
        "builtins": """bool bytes complex dict float frozenset int list object range set slice str
            tuple Ellipsis NotImplemented
            abs all any divmod enumerate isinstance len map max min pow reversed round sorted
            sum zip""",
        "types": "NoneType SimpleNamespace",
        "argparse": "Namespace",
        "collections": "Counter OrderedDict defaultdict deque",
        "collections.abc": "Callable Iterable Mapping Sequence",
        "dataclasses": "MISSING",
        "functools": "partial reduce",
        "math": """acos asin atan atan2 ceil cos cosh erf exp expm1 floor hypot isfinite isinf isnan
            log log10 log1p log2 pow prod sin sinh sqrt tan tanh""",
        "operator": """abs add and_ eq floordiv ge gt invert le lt matmul mod mul ne neg not_ or_
            pos pow sub truediv xor""",
        "typing": "Any Dict FrozenSet Iterable List Literal Mapping Sequence Set Tuple",
    }
)
