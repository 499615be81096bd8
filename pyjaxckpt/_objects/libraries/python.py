"""The standard library's plain values and pure functions."""

from .library import names, words

NAMES = names(
    {
        "builtins": """bool bytes complex dict float frozendict frozenset int list object range set
            slice str tuple Ellipsis NotImplemented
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
# What code that only computes may use as well, though a file may not name it.
IN_SOURCE = names(
    {
        "builtins": "callable filter iter next repr",
        "functools": "wraps",
        "itertools": """accumulate chain combinations islice pairwise permutations product repeat
            zip_longest""",
        "math": "comb degrees factorial fsum gcd isclose lcm lgamma radians trunc",
        "typing": "cast",
    }
)
# The attributes of plain values that lead to a file, to memory or to the interpreter.
UNSAFE_ATTRIBUTES = frozenset(
    words("ag_code ag_frame cr_code cr_frame format format_map gi_code gi_frame mro")
)
# The methods that change a list, a set or a dictionary, apart from `update`.
MUTATORS = frozenset(
    words("add append clear discard extend insert pop popitem remove reverse setdefault sort")
)
SAFE_METHODS = frozenset(
    words(
        """_asdict _replace bit_length count endswith index is_integer join lstrip replace rsplit
        rstrip split startswith strip update upper"""
    )
)
