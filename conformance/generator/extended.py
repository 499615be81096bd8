"""SPEC.md: the features `extended_objects` and `extended_codecs`."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .values import (
    Node,
    array,
    closure,
    codec,
    cycle,
    dict_of,
    fields,
    function,
    instance,
    list_of,
    name,
    nested,
    node,
    tuple_of,
    var,
)

THING, RELU = name("app:Thing"), name("jax.nn:relu")
X, XY = fields(x=1), fields(x=1, y=2)


def cases() -> Cases:
    yield from _features()
    yield from _hints()
    yield from _states()
    yield from _subclasses()
    yield from _paths()
    yield from _functions()
    yield from _codecs()
    yield from _cycles()


def _subscripted(base: Any, argument: Any = 1) -> Node:
    return codec("subscripted_class", base=base, argument=argument)


def _lifted(base: Any) -> Node:
    methods = dict_of(__call__=tuple_of(tuple_of(), dict_of(prevent_cse=False)))
    return codec("lifted_class", base=base, transform="checkpoint", methods=methods, same_as=None)


def _stateful(state: Any, *places: Any, **members: Any) -> Node:
    members = {"attributes": XY, "setstate": "required"} | members
    return instance(**members, state=state, **({"places": places} if places else {}))


def _sharing(*shared: Any, **members: Any) -> Node:
    return function(var("a"), "a", **{"captures": XY} | members, shared=shared)


def _features() -> Cases:
    defaults = File(list_of(instance(), function(var("x")), closure()))
    for where in ("1.overrides", "1.places", "2.shared", "3.globals"):
        defaults.set(f"graph.nodes.{where}", [])
    yield from valid(
        "features",
        "F2 F5",
        unused_extended_objects=File(1).listing(graph=["extended_objects"]),
        unused_extended_codecs=File(1).listing(graph=["extended_codecs"]),
        extended_defaults_spelt_out=defaults.listing(
            graph=["objects", "functions", "extended_objects"]
        ),
    )
    objects = {
        "same_as": instance(same_as="app:DEFAULT"),
        "overrides": instance(attributes=X, overrides=["x"]),
        "setstate": instance(setstate="optional"),
        "state": _stateful(list_of(None), ("x", [0])),
        "lambda_shared": _sharing(("x", 1)),
        "closure_globals": closure(globals=[("RATE", "0.1")]),
        "subclass": instance(subclass=_subscripted(THING)),
    }
    others = ["objects", "functions"]
    files = {case: File(tree).listing(graph=others) for case, tree in objects.items()}
    files["subclass"].listing(graph=["objects", "codecs", "extended_codecs"])
    logger = codec("logger", name=None)
    yield from invalid(
        "F5",
        **files,
        extended_objects_without_objects=File(objects["same_as"]).listing(
            graph=["extended_objects"]
        ),
        extended_objects_without_functions=File(objects["lambda_shared"]).listing(
            graph=["extended_objects"]
        ),
        extended_codec=File(logger).listing(graph=["codecs"]),
        extended_codec_without_codecs=File(logger).listing(graph=["extended_codecs"]),
    )


def _hints() -> Cases:
    yield from valid(
        "extended",
        "G14 N2",
        same_as=instance(same_as="other:Net.__init__(config)"),
        same_as_of_any_form=instance(same_as="not a name", singleton="DEFAULT"),
        overrides=instance(fields=X, attributes=fields(run=RELU), overrides=["run", "x"]),
    )
    yield from invalid(
        "G1", empty_same_as=instance(same_as=""), override_number=instance(overrides=[0])
    )
    yield from invalid(
        "N2", holder=File(instance(same_as="a:b")).set("names", ["a:b", "app:Thing"])
    )
    yield from invalid(
        "G14",
        twice=instance(attributes=X, overrides=["x", "x"]),
        unknown=instance(attributes=X, overrides=["y"]),
        unset=instance(unset=["x"], overrides=["x"]),
        base=instance(base=list_of(), overrides=["[base]"]),
    )


def _states() -> Cases:
    pair = tuple_of(None, None)
    yield from valid(
        "extended",
        "G15 G16 G17",
        setstate_optional=instance(attributes=X, setstate="optional"),
        setstate_required=instance(fields=X, setstate="required"),
        state=_stateful(tuple_of("version", 2)),
        state_null=_stateful(None),
        places=_stateful(
            tuple_of(2, dict_of(b=list_of(None), a=None)), ("y", [1, 0, 0]), ("x", [1, 1])
        ),
        place_of_a_field=_stateful(pair, ("z", [1]), fields=fields(z=3), setstate="optional"),
        place_ends_at_skipped=_stateful(list_of(node("skipped")), ("x", [0, 5])),
    )
    yield from invalid(
        "G1",
        setstate_unknown=instance(setstate="always"),
        setstate_null=instance(setstate=None),
        place_without_counts=_stateful(pair, ("x", [])),
        place_negative=_stateful(pair, ("x", [-1])),
        state_of_a_namedtuple=node("namedtuple", "app:Point", fields=[], state=1),
    )
    yield from invalid("V1", state_is_a_list=_stateful([1]))
    yield from invalid("G3", state=File(_stateful(None)).set("graph.nodes.0.state", {"node": 1}))
    yield from invalid("G9", state=_stateful(pair, keys=[("[state]", 0)]))
    yield from invalid("G10", state=_stateful(pair, through="[state]"))
    yield from invalid("T1", state=_stateful(pair, children=["[state]"]))
    yield from invalid(
        "G15",
        twice=_stateful(pair, ("x", [0]), ("x", [1])),
        unknown=_stateful(pair, ("z", [0])),
        base=_stateful(pair, ("[base]", [0]), base=list_of()),
    )
    yield from invalid(
        "G16",
        places_without_state=instance(attributes=X, setstate="required", places=[("x", [0])]),
        state_without_setstate=instance(state=pair),
        null_state_without_setstate=instance(state=None),
    )
    yield from invalid(
        "G17",
        one_past=_stateful(pair, ("x", [2])),
        into_a_scalar=_stateful(pair, ("x", [0, 0])),
        into_a_null_state=_stateful(None, ("x", [0])),
        into_a_set=_stateful(node("set", items=[None]), ("x", [0])),
    )


def _subclasses() -> Cases:
    def derived(times: int) -> Node:
        return instance(subclass=nested(_subscripted, THING, times))

    yield from valid(
        "extended",
        "G18",
        subscripted_subclass=derived(1),
        lifted_subclass=instance(subclass=_lifted(_subscripted(THING))),
    )
    alias = codec("generic_alias", origin=THING, args=tuple_of(), typing=False)
    yield from invalid(
        "G18",
        the_class_itself=derived(0),
        null=instance(subclass=None),
        another_class=instance(subclass=_subscripted(name("app:Other"), THING)),
        a_string=instance(subclass=_subscripted("app:Thing")),
        another_codec=instance(subclass=alias),
        through_another_codec=instance(subclass=_subscripted(alias)),
    )
    yield from valid("limits", "Z15", derivations=derived(64))
    yield from invalid("Z15", one_over=derived(65))


def _paths() -> Cases:
    def holding(state: Any, argument: Any, **members: Any) -> Node:
        subclass = _subscripted(THING, argument)
        return instance(subclass=subclass, state=state, setstate="required", **members)

    in_base, in_state = array("[base].0"), array("[state].1")
    names = [("[state]", array('["[state]"]')), ("[class]", array('["[class]"]'))]
    yield from valid(
        "paths",
        "P1",
        state_and_subclass=dict_of(a=holding(array("a[state]"), array("a[class].argument"))),
        base_then_state_then_subclass=holding(
            tuple_of(in_base, in_state), in_state, base=list_of(in_base)
        ),
        attributes_named_state_and_class=holding(
            array("[state]"), array("[class].argument"), attributes=names
        ),
        keys_leave_state_alone=holding(
            array("[state]"), 1, attributes=[("[state]", array("k"))], keys=[("[state]", "k")]
        ),
    )
    late = array("[class].argument")
    yield from invalid(
        "P1",
        state_with_the_empty_step=_stateful(list_of(array("0"))),
        subclass_before_state=holding(late, late),
    )


def _functions() -> Cases:
    yield from valid(
        "extended",
        "G19 G20",
        lambda_shared=_sharing(("y", 5), ("x", 2)),
        cell_of_a_lambda_and_a_closure=list_of(
            _sharing(("x", 7)), closure(cells=fields(c=1), shared=[("c", 7)])
        ),
        globals=closure(cells=X, globals=[("x", "0.1"), ("TABLE", "#0123456789abcdef")]),
    )
    yield from invalid(
        "G1", lambda_shared_zero=_sharing(("x", 0)), empty_summary=closure(globals=[("x", "")])
    )
    yield from invalid(
        "G19",
        twice=_sharing(("x", 1), ("x", 2)),
        unknown=_sharing(("z", 1)),
        a_parameter=_sharing(("a", 1), defaults=fields(a=1)),
    )
    yield from invalid("G20", twice=closure(globals=[("x", "1"), ("x", "2")]))


def _codecs() -> Cases:
    target, mask = instance(), array("mask", "bool", b"\0\1\0\0")
    index = dict_of(data=array("parts.data"), name="id", frequency=None)
    every = [
        codec("pattern", text="a+", flags=32),
        codec("logger", name="app.training"),
        codec("attrgetter", names=tuple_of("layer.weight")),
        codec("method_getter", name="run", function=name("app:Thing.run")),
        codec("lru_cache", function=RELU, maxsize=None, typed=False),
        codec("jaxtyped", function=name("app:run"), typechecker="beartype"),
        codec("nnx_jit", function=RELU, options=tuple_of(tuple_of("graph", True))),
        codec("float0", shape=tuple_of(2, 3)),
        codec("masked_array", data=array("data"), mask=mask, fill_value=0, hard=False),
        codec("array_subclass", **{"class": THING}, data=array("data"), attributes=dict_of(a=1)),
        codec("recipe", **{"class": THING}, maker="call", args=tuple_of(1), state=None),
        codec("pandas", type="index", parts=index),
        _subscripted(THING, name("builtins:int")),
        _lifted(THING),
    ]
    weak = codec("weak", targets=tuple_of(target), type="ref", values=tuple_of())
    yield from valid(
        "codecs", "K2 K1", **{each["codec"]: each for each in every}, weak=list_of(target, weak)
    )
    yield from invalid(
        "K2",
        extended_out_of_order=codec("pattern", flags=32, text="a+"),
        derivation_without_fields=instance(subclass=codec("subscripted_class")),
    )


def _cycles() -> Cases:
    def around(which: str, *before: Any, **after: Any) -> Node:
        """The codec's last field in `before` holds a list, which holds the codec."""
        *others, holder = before
        return cycle(
            list_of(), lambda outer: codec(which, **dict(others), **{holder: outer}, **after)
        )

    in_its_state = _stateful(None)
    in_its_state["state"] = tuple_of(in_its_state)
    in_its_class = instance()
    in_its_class["subclass"] = _subscripted(THING, in_its_class)
    yield from valid(
        "cycles",
        "Y1 Y2",
        object_in_its_state=in_its_state,
        method_getter=around("method_getter", ("name", "run"), "function"),
        lru_cache=around("lru_cache", "function", maxsize=1, typed=False),
        jaxtyped=around("jaxtyped", "function", typechecker=None),
        nnx_jit=around("nnx_jit", "function", options=tuple_of()),
        weak=around("weak", "targets", type="ref", values=tuple_of()),
    )
    yield from invalid(
        "Y1",
        weak=cycle(
            tuple_of(), lambda outer: codec("weak", targets=outer, type="set", values=tuple_of())
        ),
    )
    yield from invalid(
        "Y2",
        subclass=in_its_class,
        attrgetter=around("attrgetter", "names"),
        recipe=around("recipe", ("class", THING), ("maker", "new"), "args", state=None),
        pandas=around("pandas", ("type", "frame"), "parts"),
    )
    yield from invalid("G14", one_of_two=instance(fields=fields(a=1), overrides=["a", "b"]))
    yield from invalid("K2", one_misnamed=codec("pattern", text="", flag=0))
