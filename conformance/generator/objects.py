"""SPEC.md: the nodes of the features `objects` and `codecs`, Names and Treedefs."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import DROP, File
from .values import (
    Node,
    array,
    codec,
    cycle,
    dict_of,
    fields,
    instance,
    jax,
    list_of,
    name,
    node,
    real,
    tuple_of,
)


def enum(*members: str, **more: Any) -> Node:
    return node("enum", "app:Colour", members=members, **more)


def namedtuple(**members: Any) -> Node:
    return node("namedtuple", "app:Point", **members)


def pytree(*entries: Any, aux: Any = None) -> Node:
    return node("pytree", "app:Tree", items=entries, aux=aux)


def custom(state: Any, version: Any = 0) -> Node:
    return node("custom", "app:Handle", version=version, state=state)


def cases() -> Cases:
    yield from _names()
    yield from _instances()
    yield from _routes()
    yield from _codecs()
    yield from _cycles()


def _names() -> Cases:
    both = list_of(name("b:x"), name("a:x"), name("b:x"))
    yield from valid(
        "names",
        "N1 N2",
        function=name("jax.nn:relu"),
        nested=name("my.models:make.<locals>.Net"),
        suffix=list_of(name("a:B"), name("a:B#1"), name("a:B#10")),
        unusual_characters=name("mod\u00e8le-2:\u00a0[x]\U0001f600"),
        in_any_order=File(both).set("names", ["b:x", "a:x"]),
        class_and_value=list_of(instance(), name("app:Thing")),
        factory=node("default_dict", items=[], factory=name("builtins:list")),
    )
    wrong = {
        **{"no_colon": "a.b", "two_colons": "a:b:c", "no_module": ":b", "empty_word": "a..b:c"},
        **{"relative": ".a:b", "space": "a:b c", "slash": "a/b:c", "backslash": "a\\b:c"},
        **{"delete": "a:b\x7f", "newline": "a:b\n", "suffix_zero": "a:b#0", "suffix_word": "a:b#x"},
    }
    yield from invalid("N1", **{case: name(text) for case, text in wrong.items()})
    yield from invalid(
        "N2",
        value_missing=File(both).set("names", ["a:x"]),
        class_missing=File(instance()).set("names", DROP),
        unused=File(both).set("names", ["a:x", "b:x", "c:x"]),
        twice=File(both).set("names", ["a:x", "b:x", "a:x"]),
        only_a_string=File("a:x", names=["a:x"]),
    )


def _instances() -> Cases:
    x = fields(x=1)
    spelt = {"fields": [], "attributes": [], "unset": [], "keys": [], "aliased": False}
    yield from valid(
        "objects",
        "G6 G7 G8 G9 G10",
        namedtuple=namedtuple(fields=fields(y=1, x=real("2.5"))),
        namedtuple_with_attributes=namedtuple(fields=[], attributes=[("[base]", 1)]),
        bare=instance(),
        defaults_spelt_out=instance(**spelt),
        fields_attributes_unset=instance(fields=x, attributes=fields(b=2, a=3), unset=["z"]),
        base=instance(base=list_of(1)),
        base_null=instance(base=None),
        from_class=instance(fields=fields(a=1, b=2), from_class=["b"]),
        aliased=instance(base=node("ordered_dict", items=[("a", 1)]), aliased=True),
        singleton=instance(singleton="DEFAULT"),
        through_skipped=instance(fields=fields(x=node("skipped")), through="x"),
        enum=enum("RED"),
        flags=list_of(enum("B", "A", bits=8), enum(), enum("A", bits=0)),
        pytree=pytree(("b", 1), (0, 2), aux=tuple_of("static")),
        custom=custom(dict_of(a=1), 3),
    )
    yield from invalid(
        "G1",
        no_class=node("object"),
        empty_class=node("object", ""),
        namedtuple_without_fields=namedtuple(),
        field_name_number=instance(fields=[(0, 1)]),
        key_boolean=instance(fields=x, keys=[("x", True)]),
        empty_through=instance(through=""),
        pytree_without_aux=node("pytree", "app:Tree", items=[]),
        negative_version=custom(None, -1),
        negative_bits=enum(bits=-1),
        route_without_counts=instance(fields=x, children=[("x", [])]),
        children_null=instance(children=None),
    )
    yield from invalid("G5", pytree=pytree((0, 1), (0, 2)))
    yield from invalid(
        "G6",
        field_twice=instance(fields=x + x),
        field_and_attribute=instance(fields=x, attributes=x),
        set_and_unset=instance(attributes=x, unset=["x"]),
        unset_twice=instance(unset=["x", "x"]),
        named_base=instance(fields=[("[base]", 1)]),
        namedtuple=namedtuple(fields=x, attributes=x),
    )
    yield from invalid("G7", twice=enum("A", "B", "A"))
    yield from invalid(
        "G8",
        no_base=instance(aliased=True),
        list=instance(base=list_of(), aliased=True),
        pytree=instance(base=pytree(), aliased=True),
    )
    yield from invalid(
        "G9",
        twice=instance(fields=x, keys=[("x", 0), ("x", 1)]),
        unknown=instance(fields=x, keys=[("y", 0)]),
        unset=instance(unset=["x"], keys=[("x", 0)]),
    )
    yield from invalid(
        "G10",
        unknown=instance(through="x"),
        scalar=instance(fields=x, through="x"),
        set=instance(fields=fields(x=node("set", items=[])), through="x"),
    )


def _routes() -> Cases:
    def holding(value: Any, *routes: Any) -> Node:
        return instance(fields=fields(x=value), children=routes)

    yield from valid(
        "treedefs",
        "T1",
        no_children_is_not_absent=list_of(instance(children=[]), instance()),
        names=instance(fields=fields(a=1, b=2), attributes=fields(c=3), children=["c", "a"]),
        into_containers=holding(tuple_of(0, dict_of(b=list_of(1), a=2)), ("x", [1, 0, 0])),
        base=instance(base=list_of(1), children=["[base]", ("[base]", [0])]),
        ends_at_skipped=holding(list_of(node("skipped")), ("x", [0, 5, 5])),
    )
    yield from invalid(
        "T1",
        unknown_name=holding(1, "y"),
        unset=instance(unset=["x"], children=["x"]),
        absent_base=instance(children=["[base]"]),
        one_past=holding(list_of(1), ("x", [1])),
        into_a_scalar=holding("ab", ("x", [0])),
        into_a_set=holding(node("set", items=[1]), ("x", [0])),
        into_a_pytree=holding(pytree((0, 1)), ("x", [0])),
    )


def _codecs() -> Cases:
    data = node("bytes", base64="YQAAAA==")
    hour = codec("timedelta", days=0, seconds=3600, microseconds=0)
    zone, oslo = codec("timezone", offset=hour, name=None), codec("zoneinfo", key="Europe/Oslo")
    dtype = codec("dtype", description="<U1")
    seeds = codec(
        "seed_sequence", entropy=7, spawn_key=tuple_of(), pool_size=4, n_children_spawned=0
    )
    state = dict_of(bit_generator="PCG64", state=dict_of(state=1, inc=3), has_uint32=0, uinteger=0)
    bits = codec("bit_generator", state=state, seed_sequence=seeds)
    device = codec("device", platform="cpu", position=0)
    spec = codec("partition_spec", partitions=tuple_of(None, "x"))
    mesh = codec(
        "mesh", names=tuple_of("x"), sizes=tuple_of(1), types=tuple_of("auto"), devices=None
    )
    keys = codec("key_dtype", prng="threefry2x32")
    relu, integer = name("jax.nn:relu"), name("builtins:int")
    every = [
        *(hour, zone, oslo, dtype, seeds, bits, device, spec, mesh, keys),
        codec("slice", start=None, stop=5, step=-1),
        codec("tree_key", type="GetAttrKey", key="weight"),
        codec("itemgetter", items=tuple_of(0)),
        codec("range", start=0, stop=10, step=2),
        codec("bytearray", data=data),
        codec("deque", items=list_of(1, 2), maxlen=None),
        codec("mapping_proxy", mapping=dict_of(a=1)),
        codec("path", flavour="posix", text="a/b"),
        codec("date", iso="2024-02-29"),
        codec("time", iso="12:30:00", tzinfo=zone, fold=0),
        codec("datetime", iso="2024-10-27T02:30:00", tzinfo=oslo, fold=1),
        codec("decimal", text="1.10"),
        codec("fraction", numerator=-1, denominator=3),
        codec("uuid", hex="0123456789abcdef" * 2),
        codec("random", state=tuple_of(3, tuple_of(*[1] * 624, 624), None)),
        codec("partial", func=relu, args=tuple_of(1), keywords=dict_of(), attributes=tuple_of()),
        codec("method", __func__=name("app:Thing.run"), __self__=instance()),
        codec("signature", parameters=tuple_of(tuple_of("x", "KEYWORD_ONLY", 1))),
        codec("generic_alias", origin=name("builtins:list"), args=tuple_of(integer), typing=False),
        codec("union", args=tuple_of(integer, name("builtins:str")), typing=False),
        codec("ndarray", dtype=dtype, shape=tuple_of(1), data=data, scalar=False),
        codec("generator", bit_generator=bits),
        codec("random_state", state=state),
        codec("treedef", type=None, aux=None, children=tuple_of(), fields=None),
        codec("shape_dtype_struct", shape=tuple_of(2), dtype=keys, weak_type=False, sharding=None),
        codec("typed_literal", value=1, dtype=codec("dtype", description="int32"), weak_type=True),
        codec("ref", value=jax("value", [1, 2])),
        codec("jit", function=relu, options=tuple_of()),
        codec("sharding", where=mesh, spec=spec, memory=None),
        codec("enumeration", **{"class": name("app:RESULTS")}, members=tuple_of("ok"), _value=0),
    ]
    yield from valid("codecs", "K2 K1", **{each["codec"]: each for each in every})
    yield from valid("codecs", "K2", types_are_for_the_loader=codec("date", iso=array("iso")))
    yield from invalid("K1", unknown=codec("pickle", data=data), constructor=codec("constructor"))
    yield from invalid(
        "K2",
        missing=codec("slice", start=0, stop=1),
        extra=codec("date", iso="2024-02-29", fold=0),
        out_of_order=codec("fraction", denominator=3, numerator=1),
        twice=node("codec", codec="date", fields=fields(iso="2024-02-29") * 2),
    )


def _cycles() -> Cases:
    def around(make: Any) -> Node:
        return cycle(list_of(), make)

    def itself(**members: Any) -> Node:
        return cycle(instance(**members), member="attributes")

    def partial(inner: Node) -> Node:
        return codec(
            "partial", func=inner, args=tuple_of(), keywords=dict_of(), attributes=tuple_of()
        )

    def method(inner: Node) -> Node:
        return codec("method", __func__=name("app:Thing.run"), __self__=inner)

    yield from valid(
        "cycles",
        "Y1 Y2",
        object=itself(),
        object_with_a_mutable_base=itself(base=dict_of()),
        object_with_a_tuple_base=around(lambda outer: instance(base=tuple_of(outer))),
        namedtuple=around(lambda outer: namedtuple(fields=fields(x=outer))),
        partial=around(partial),
        method=cycle(instance(), method, "attributes"),
        jit=around(lambda outer: codec("jit", function=outer, options=tuple_of())),
    )
    yield from invalid(
        "Y1",
        namedtuple=cycle(namedtuple(), member="fields"),
        object_with_a_tuple_base=itself(base=tuple_of()),
        object_with_a_null_base=itself(base=None),
        method=cycle(tuple_of(), method),
    )
    yield from invalid(
        "Y2",
        pytree=around(lambda outer: pytree((0, outer))),
        pytree_aux=around(lambda outer: pytree(aux=outer)),
        custom=around(custom),
        deque=around(lambda outer: codec("deque", items=outer, maxlen=None)),
    )
