"""SPEC.md, "Leaf codecs": the fields of each, in order."""

FIELDS = {
    name: tuple(fields)
    for name, *fields in map(
        str.split,
        (
            "slice start stop step",
            "range start stop step",
            "bytearray data",
            "deque items maxlen",
            "mapping_proxy mapping",
            "path flavour text",
            "date iso",
            "time iso tzinfo fold",
            "datetime iso tzinfo fold",
            "timedelta days seconds microseconds",
            "timezone offset name",
            "zoneinfo key",
            "decimal text",
            "fraction numerator denominator",
            "uuid hex",
            "random state",
            "partial func args keywords attributes",
            "method __func__ __self__",
            "signature parameters",
            "generic_alias origin args typing",
            "union args typing",
            "dtype description",
            "ndarray dtype shape data scalar",
            "seed_sequence entropy spawn_key pool_size n_children_spawned",
            "bit_generator state seed_sequence",
            "generator bit_generator",
            "random_state state",
            "treedef type aux children fields",
            "shape_dtype_struct shape dtype weak_type sharding",
            "tree_key type key",
            "itemgetter items",
            "key_dtype prng",
            "typed_literal value dtype weak_type",
            "ref value",
            "jit function options",
            "device platform position",
            "partition_spec partitions",
            "mesh names sizes types devices",
            "sharding where spec memory",
            "enumeration class members _value",
        ),
    )
}

MAY_BE_ON_A_CYCLE = frozenset({"partial", "method", "jit"})
