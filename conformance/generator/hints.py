"""SPEC.md: the hints in `libraries`. Whatever string one holds, the file means the same."""

from .cases import Cases, invalid, valid
from .files import File
from .programs import file_with_program
from .values import array, dict_of, instance

_HINTS = ("__main__", "@formerly", "@code", "@views", "@classes", "@held", "@step", "@scalars f")


def _every_hint(text: str) -> File:
    return File(step={"number": 1}, libraries=dict.fromkeys(_HINTS, text))


def _viewing(hint: str) -> File:
    tree = dict_of(all=array("all"), part=array("part", data=b"\7\7", shape=[2]))
    return File(tree, libraries={"@views": hint})


def _about_a_class(hints: dict[str, str]) -> File:
    return File(instance(), libraries=hints)


def cases() -> Cases:
    of_programs = file_with_program()
    for document in (of_programs.value, of_programs.manifest):
        document["libraries"] = {"@formerly f": "=", "@scalars f": "[", "@formerly absent": "a:B=1"}
    yield from valid(
        "hints",
        "M3",
        empty=_every_hint(""),
        not_json=_every_hint("{ =/+\0"),
        null=_every_hint("null"),
        list_of_other_things=_every_hint("[1,[],null]"),
        json_that_a_manifest_refuses=_every_hint(r'{"a":1e999,"a":"\ud800"}'),
        nested_past_any_stack=_every_hint("@1@").expanding(("[", 100_000)),
        unknown=File(libraries={"@future": "?", "": ""}),
        view_with_other_bits=_viewing('[["part","all","C",1,[1],true]]'),
        view_out_of_bounds=_viewing('[["part","all","F",9,[-7],false],["x","x","C",0,[],true]]'),
        ages_of_no_form=_about_a_class({"@formerly": f"app:Thing=-1 app:Thing={2**64} a:B=? ="}),
        class_of_no_form=_about_a_class(
            {"@classes": '{"app:Thing":{"kind":"x","fields":[{"name":"__a"}]}}'}
        ),
        too_many_classes=File(libraries={"@classes": '{@1@"a:B":{}}'}).expanding(
            (r"\"a:B#\":{},", 256)
        ),
        names_in_hints_are_not_listed=File(
            libraries={"@held": '["a:TABLE[#3]"]', "@formerly": "a:B=1", "@code": "a:B=0a//"}
        ),
        step_of_other_types=File(
            step={"number": 1}, libraries={"@step": '{"time":"x","mode":"up","local":2,"new":1}'}
        ),
        of_programs=of_programs,
    )
    yield from invalid("M3", hint_is_an_object=File(libraries={"@step": {"time": 1}}))
