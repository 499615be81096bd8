"""SPEC.md: Expressions, and closures."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import DROP, File
from .values import (
    Node,
    array,
    closure,
    const,
    cycle,
    fields,
    function,
    list_of,
    name,
    node,
    op,
    real,
    var,
)

_UNARY = "neg pos invert not"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift bitand bitor bitxor"
_COMPARISONS = "eq ne lt le gt ge is is_not in not_in"
_METHODS = """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal
    dot flatten item max mean min prod ravel repeat reshape round squeeze std sum swapaxes take
    trace transpose var add divide get multiply power set subtract items keys values"""
X, Y = var("x"), var("y")


def cases() -> Cases:
    yield from _signatures()
    yield from _expressions()
    yield from _closures()


def _taking(parameters: str, *defaults: str, **members: Any) -> Node:
    return function(const(0), parameters, defaults=[(each, 1) for each in defaults], **members)


def _signatures() -> Cases:
    every = "positional_only:a b rest:c keyword_only:d rest_keywords:e"
    yield from valid(
        "lambdas",
        "X1 X2 X3 X4",
        no_parameters=_taking(""),
        every_kind_of_parameter=_taking(every, "d", "b"),
        keyword_only_after_a_default=_taking("a keyword_only:b keyword_only:c", "a", "b"),
        captures=function(op("call", Y, X), captures=fields(y=name("jax.nn:relu"), unused=1)),
        recursive=cycle(function(op("call", var("next"), X)), member="captures"),
    )
    yield from invalid(
        "G1",
        no_body=node("lambda", parameters=[]),
        kind_of_parameter=_taking("optional:a"),
        member_in_an_expression=function(X | {"line": 1}),
        expression_is_a_string=function(op("neg", "x")),
        empty_variable_name=function(var("")),
    )
    yield from invalid(
        "X1",
        positional_only_late=_taking("a positional_only:b"),
        after_rest_keywords=_taking("rest_keywords:a keyword_only:b"),
        two_rests=_taking("rest:a rest:b"),
        two_rest_keywords=_taking("rest_keywords:a rest_keywords:b"),
    )
    yield from invalid(
        "X2",
        parameters=_taking("a rest:a"),
        parameter_and_capture=_taking("a", captures=fields(a=1)),
        captures=_taking("", captures=fields(a=1) * 2),
    )
    yield from invalid(
        "X3",
        twice=_taking("a", "a", "a"),
        not_a_parameter=_taking("", "a", captures=fields(a=1)),
        rest=_taking("rest:a", "a"),
        rest_keywords=_taking("rest_keywords:a", "a"),
    )
    yield from invalid(
        "X4", positional=_taking("a b", "a"), across_kinds=_taking("positional_only:a b", "a")
    )


def _bodies(**named: Any) -> dict[str, Node]:
    return {case: function(body) for case, body in named.items()}


def _expressions() -> Cases:
    star, stars, keyword = op("star", X), op("star_star", X), op("keyword", X, name="k")
    constants = (None, True, -1, "", real("-0.0"), real("inf"))
    yield from valid(
        "expressions",
        "X5 X7 X9 X10 X11",
        **_bodies(
            constants=op("tuple", *map(const, constants)),
            unary=op("list", *(op(each, X) for each in _UNARY.split())),
            arithmetic=op("list", *(op(each, X, X) for each in _ARITHMETIC.split())),
            comparisons=op("list", *(op(each, X, X) for each in _COMPARISONS.split())),
            methods=op("list", *(op("method", X, name=each) for each in _METHODS.split())),
            attribute_with_one_underscore=op("attr", X, name="_private__"),
            item_and_slice=op("item", X, op("slice", const(None), X, const(-1))),
            empty_containers=op("tuple", op("tuple"), op("list", args=[]), op("dict")),
            dict=op("dict", const("a"), X, const("b"), X),
            conditions=op("if", op("and", X, X), op("or", X, X, X), X),
            call=op("call", X, X, star, keyword, stars),
            method_call=op("method", X, star, keyword, stars, name="sum"),
            star_first_in_a_list=op("list", star, op("tuple", star)),
            empty_names_is_absent=op("neg", X, names=[]),
        ),
    )
    yield from valid(
        "expressions",
        "X8 X6",
        **_bodies(
            for_=op("for", X, Y, Y, Y, name="y"),
            for_shadows=op("for", X, X, name="x"),
            for_each=op("for_each", X, op("add", Y, var("z")), names=["y", "z"]),
            lambda_=op("lambda", op("lambda", op("add", X, Y), names=["x"]), names=["y"]),
            lambda_without_names=op("lambda", X),
        ),
    )
    yield from invalid(
        "X5",
        **_bodies(
            unknown=op("eval", X),
            constructor=op("constructor"),
            too_few=op("add", X),
            too_many=op("neg", X, X),
            args_in_a_var=op("var", X, name="x"),
            odd_dict=op("dict", X),
            and_of_one=op("and", X),
            call_of_nothing=op("call"),
            slice_of_two=op("slice", X, X),
            const_without_value=op("const"),
            attr_without_name=op("attr", X),
            for_each_with_empty_names=op("for_each", X, X, names=[]),
            needless_name=op("neg", X, name="x"),
            needless_null_value=op("neg", X, value=None),
            needless_names=op("for", X, X, name="y", names=["y"]),
        ),
    )
    twice = ["y", "y"]
    yield from invalid(
        "X6",
        **_bodies(lambda_=op("lambda", Y, names=twice), for_each=op("for_each", X, Y, names=twice)),
    )
    yield from invalid(
        "X7",
        **_bodies(
            body=star,
            callee=op("call", star),
            receiver=op("method", keyword, name="sum"),
            operand=op("add", X, star),
            nested=op("call", X, op("star", star)),
            keyword_in_a_tuple=op("tuple", keyword),
            star_star_in_a_dict=op("dict", stars, stars),
        ),
    )
    yield from invalid(
        "X8",
        **_bodies(
            unbound=Y,
            builtin=var("open"),
            own_iterable=op("for", Y, Y, name="y"),
            own_iterable_of_for_each=op("for_each", Y, Y, names=["y"]),
            after_its_scope=op("tuple", op("lambda", Y, names=["y"]), Y),
        ),
    )
    yield from invalid(
        "X9", **_bodies(dunder=op("attr", X, name="__class__"), prefix=op("attr", X, name="__a"))
    )
    yield from invalid(
        "X10",
        **_bodies(format=op("method", X, name="format"), attribute=op("method", X, name="shape")),
    )
    # Each is among the captures as well, so that G4 and N2 hold.
    for case, value in (("node", list_of()), ("array", array("y")), ("name", name("a:b"))):
        yield from invalid("X11", **{case: function(const(value), captures=fields(y=value))})
    yield from invalid("V2", in_a_const=function(const(real("1e999"))))


def _closures() -> Cases:
    a, module = fields(a=1), [("np", "numpy")]
    fingerprint = "0123456789abcdef"
    yield from valid(
        "closures",
        "G11 G12 G13",
        alone=closure(),
        fingerprint=closure(fingerprint=fingerprint, alone=False),
        every_member=closure(cells=a, defaults=a, attributes=a, unset=["b"], imports=module),
        shared_cells=list_of(
            closure(cells=a, unset=["b"], shared=[("a", 7), ("b", 2)]),
            closure(cells=fields(c=1), shared=[("c", 7)]),
        ),
        recursive=cycle(closure(), member="cells"),
    )
    yield from invalid(
        "G1",
        short_fingerprint=closure(fingerprint=fingerprint[1:]),
        shared_zero=closure(cells=a, shared=[("a", 0)]),
        empty_import=closure(imports=[("np", "")]),
    )
    yield from invalid(
        "G11",
        cell_and_unset=closure(cells=a, unset=["a"]),
        cell_and_import=closure(cells=fields(np=1), imports=module),
        defaults=closure(defaults=a * 2),
        attributes=closure(attributes=a * 2),
        shared=closure(cells=a, shared=[("a", 1), ("a", 2)]),
    )
    yield from invalid(
        "G12",
        unknown=closure(shared=[("a", 1)]),
        an_import=closure(imports=module, shared=[("np", 1)]),
    )
    yield from invalid("G13", neither=closure(alone=False))
    yield from invalid("N2", site_missing=File(closure()).set("names", DROP))
    x = var("x")
    yield from valid("expressions", "X5", call_without_arguments=function(op("call", x)))
    yield from valid("lambdas", "X4", two_defaults=function(x, "x y", defaults=fields(x=1, y=2)))
    yield from invalid(
        "X5",
        method_of_nothing=function(op("method", name="sum")),
        for_of_one=function(op("for", x, name="y")),
        for_each_of_one=function(op("for_each", x, names=["y"])),
    )
    unnamed = node("closure", site="app:make.<locals>.inner", fingerprint="0123456789abcdef")
    yield from valid("closures", "G13", alone_left_out=unnamed)
