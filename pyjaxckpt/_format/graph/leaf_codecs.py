"""SPEC.md, "Leaf codecs": the one table of codecs, with the fields and the traits of each."""

from typing import Any, Literal, NamedTuple

from .traits import Traits


class CodecRecord(NamedTuple):
    name: str
    fields: str  # in order, with spaces between them
    traits: Traits
    # What each use of it costs in memory, however much of that is shared in the file (rule Z14).
    copies: Literal["nothing", "text", "trees"] = "nothing"
    static: tuple[str, ...] = ()  # the fields that JAX takes for static data
    explaining: tuple[str, ...] = ()  # static fields that say what the stored children mean
    is_callable: bool = False
    is_weak: bool = False  # it does not keep its first field alive
    is_derived_class: bool = False  # it is a class, made from the class in its first field
    is_boxed_array: bool = False  # its first field can fill a plain array in a template
    keeps_dtypes: bool = False  # its arrays are parts of one value, and not weights
    needs_trust: bool = False  # in the class that is its first field, even if that is the user's


def _traits(on_cycle: Any, in_template: Any, hooks: Any, *features: str) -> Traits:
    return Traits(
        features=("codecs", *features),
        on_cycle=on_cycle,
        has_identity=False,
        role="object",
        in_template=in_template,
        hooks=hooks,
    )


_VALUE = _traits("forbidden", "whole", "none")  # data, such as a date
_HOLDER = _traits("forbidden", "opened", "none")  # a wrapper around leaves
_STATIC = _traits("forbidden", "kept", "none")  # describes arrays or devices
_TYPE = _traits("forbidden", "kept", "hashes")  # typing caches these by their arguments
_CALL = _traits("allowed", "kept", "opaque")  # compares by identity

JAXPRS = "jaxprs"
EXPORTED = "exported"
EXTENDED = "extended_codecs"
BEHAVIOUR = "extended_behaviour"
_EXTENDED_VALUE = _traits("forbidden", "whole", "none", EXTENDED)
_EXTENDED_STATIC = _traits("forbidden", "kept", "none", EXTENDED)
_EXTENDED_CALL = _traits("allowed", "kept", "opaque", EXTENDED)
_EXTENDED_HASHING = _traits("allowed", "kept", "hashes", EXTENDED)
_BEHAVIOUR_CALL = _traits("allowed", "kept", "opaque", BEHAVIOUR)
_BEHAVIOUR_STATIC = _traits("forbidden", "kept", "none", BEHAVIOUR)

_TABLE = (
    CodecRecord("slice", "start stop step", _VALUE),
    CodecRecord("range", "start stop step", _VALUE),
    CodecRecord("bytearray", "data", _VALUE, copies="text"),
    CodecRecord("deque", "items maxlen", _VALUE),
    CodecRecord("mapping_proxy", "mapping", _HOLDER),
    CodecRecord("path", "flavour text", _VALUE, copies="text"),
    CodecRecord("date", "iso", _VALUE),
    CodecRecord("time", "iso tzinfo fold", _VALUE),
    CodecRecord("datetime", "iso tzinfo fold", _VALUE),
    CodecRecord("timedelta", "days seconds microseconds", _VALUE),
    CodecRecord("timezone", "offset name", _VALUE),
    CodecRecord("zoneinfo", "key", _VALUE),
    CodecRecord("decimal", "text", _VALUE),
    CodecRecord("fraction", "numerator denominator", _VALUE),
    CodecRecord("uuid", "hex", _VALUE),
    CodecRecord("random", "state", _VALUE),
    CodecRecord("partial", "func args keywords attributes", _CALL, is_callable=True),
    CodecRecord("method", "__func__ __self__", _CALL, is_callable=True),
    CodecRecord("signature", "parameters", _VALUE),
    CodecRecord("generic_alias", "origin args typing", _TYPE),
    CodecRecord("union", "args typing", _TYPE),
    CodecRecord("dtype", "description", _STATIC),
    CodecRecord("ndarray", "dtype shape data scalar", _VALUE, copies="text"),
    CodecRecord("seed_sequence", "entropy spawn_key pool_size n_children_spawned", _VALUE),
    CodecRecord("bit_generator", "state seed_sequence", _VALUE),
    CodecRecord("generator", "bit_generator", _VALUE),
    CodecRecord("random_state", "state", _VALUE),
    CodecRecord(
        "treedef",
        "type aux children fields",
        _traits("forbidden", "kept", "defines_tree"),
        copies="trees",
    ),
    CodecRecord("shape_dtype_struct", "shape dtype weak_type sharding", _VALUE),
    CodecRecord("tree_key", "type key", _VALUE),
    CodecRecord("itemgetter", "items", _VALUE),
    CodecRecord("key_dtype", "prng", _STATIC),
    CodecRecord("typed_literal", "value dtype weak_type", _VALUE, is_boxed_array=True),
    CodecRecord("ref", "value", _HOLDER),
    CodecRecord("jit", "function options", _traits("allowed", "kept", "hashes"), is_callable=True),
    CodecRecord("device", "platform position", _STATIC),
    CodecRecord("partition_spec", "partitions", _STATIC),
    CodecRecord("mesh", "names sizes types devices", _STATIC),
    CodecRecord("sharding", "where spec memory", _STATIC),
    CodecRecord(
        "enumeration",
        "class members _value",
        _HOLDER,
        static=("class", "members"),
        explaining=("members",),
    ),
    CodecRecord("pattern", "text flags", _EXTENDED_STATIC),
    CodecRecord("logger", "name", _EXTENDED_STATIC),
    CodecRecord("attrgetter", "names", _EXTENDED_STATIC, is_callable=True),
    CodecRecord("method_getter", "name function", _EXTENDED_CALL, is_callable=True),
    CodecRecord("lru_cache", "function maxsize typed", _EXTENDED_CALL, is_callable=True),
    CodecRecord("jaxtyped", "function typechecker", _EXTENDED_CALL, is_callable=True),
    CodecRecord("nnx_jit", "function options", _EXTENDED_HASHING, is_callable=True),
    CodecRecord("weak", "targets type values", _EXTENDED_HASHING, is_weak=True),
    CodecRecord("float0", "shape", _EXTENDED_VALUE),
    CodecRecord("masked_array", "data mask fill_value hard", _EXTENDED_VALUE, keeps_dtypes=True),
    CodecRecord(
        "array_subclass",
        "class data attributes",
        _traits("forbidden", "whole", "runs_class", EXTENDED),
        keeps_dtypes=True,
    ),
    CodecRecord(
        "recipe",
        "class maker args state",
        _traits("forbidden", "whole", "runs_class", EXTENDED),
        keeps_dtypes=True,
    ),
    CodecRecord("pandas", "type parts", _EXTENDED_VALUE, keeps_dtypes=True),
    CodecRecord(
        "subscripted_class",
        "base argument",
        _traits("forbidden", "kept", "runs_class", EXTENDED),
        is_callable=True,
        is_derived_class=True,
    ),
    CodecRecord(
        "lifted_class",
        "base transform methods same_as",
        _EXTENDED_STATIC,
        is_callable=True,
        is_derived_class=True,
    ),
    CodecRecord(
        "jaxpr",
        "body constants consts jax",
        _traits("forbidden", "whole", "none", JAXPRS),
        keeps_dtypes=True,
    ),
    CodecRecord(
        "linear_map",
        "residuals jaxpr in_tree out_tree",
        _traits("forbidden", "whole", "none", JAXPRS),
        static=("jaxpr", "in_tree", "out_tree"),
        is_callable=True,
        keeps_dtypes=True,
    ),
    CodecRecord(
        "exported",
        "class data in_tree out_tree",
        _traits("forbidden", "kept", "runs_class", EXPORTED),
    ),
    CodecRecord(
        "reduction",
        "class maker args keywords state items pairs",
        _traits("forbidden", "whole", "runs_class", BEHAVIOUR),
        keeps_dtypes=True,
        needs_trust=True,
    ),
    CodecRecord(
        "iterator",
        "type source position",
        _traits("forbidden", "whole", "none", BEHAVIOUR),
        keeps_dtypes=True,
    ),
    CodecRecord("member", "holder name", _BEHAVIOUR_CALL, is_callable=True),
    CodecRecord("module", "name", _BEHAVIOUR_STATIC, is_callable=True),
    CodecRecord(
        "partial_subclass", "class func args keywords attributes", _BEHAVIOUR_CALL, is_callable=True
    ),
    CodecRecord("array_annotation", "dtype array_type shape", _BEHAVIOUR_STATIC),
    CodecRecord(
        "made_subclass",
        "base name members",
        _traits("forbidden", "kept", "runs_class", BEHAVIOUR),
        is_callable=True,
        is_derived_class=True,
        needs_trust=True,
    ),
    CodecRecord(
        "jaxpr_with_contexts",
        "body constants consts jax",
        _traits("forbidden", "whole", "none", BEHAVIOUR),
        keeps_dtypes=True,
    ),
)
RECORDS = {record.name: record for record in _TABLE}
FIELDS = {name: tuple(record.fields.split()) for name, record in RECORDS.items()}
