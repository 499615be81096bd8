"""The step of a save that adds programs to the encoded tree."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import structs

from .._errors import warn
from .._format import ages
from .._objects.encoding.class_ages import record_of_names
from .._objects.encoding.encode import Encoded
from .._objects.kinds import stand_ins

if TYPE_CHECKING:
    from .running import Program
    from .specs import ProgramSpec

Programs: TypeAlias = "Mapping[str, ProgramSpec | Program] | None"


def attach(programs: Programs, tree: Any, encoded: Encoded) -> Encoded:
    """Return the encoding of `tree` with the caller's programs in its graph."""
    if programs is None:
        return note_dropped_programs(tree, encoded)
    # Most saves have no program, and should not wait for these imports.
    from . import settings
    from .exporting import export
    from .live_tree import LiveTree
    from .rebinding import rebind
    from .running import Program, origin_of
    from .specs import ProgramSpec

    if not isinstance(programs, Mapping):
        raise TypeError("programs takes a dictionary, as in {'predict': pyjaxckpt.program(fn, x)}")
    for name, given in programs.items():
        if not (isinstance(name, str) and name and name.isprintable()):
            raise TypeError(f"the name of a program is a printable string, not {name!r}")
        if not isinstance(given, (ProgramSpec, Program)):
            raise TypeError(
                f"programs[{name!r}] has the type {type(given).__name__}. Pass"
                " pyjaxckpt.program(fn, *example_args), or what load_program returned."
            )
    live = LiveTree(encoded)
    libraries = dict(encoded.libraries)
    records = []
    for name, given in programs.items():
        if isinstance(given, Program):
            record = rebind(name, given, live)
            text = given._result_ages
            reading = origin_of(given).libraries.get(settings.key_for(given.name))
        else:
            record, reading = export(name, given, live)
            text = record_of_names(record.result.names)
        records.append(record)
        if text is not None:
            libraries[ages.key_for(name)] = text
        if reading is not None:
            libraries[settings.key_for(name)] = reading
    graph = structs.replace(encoded.graph, programs=tuple(records))
    return encoded._replace(graph=graph, libraries=libraries)


def note_dropped_programs(tree: Any, encoded: Encoded) -> Encoded:
    """Warn if the tree has stand-ins from a file with programs, which their user cannot remake."""
    if not stand_ins.ORIGINS_WITH_PROGRAMS:
        return encoded
    objects = [
        tree,
        *(v for i in range(len(encoded.graph.nodes)) for v in encoded.live.values_of(i)),
    ]
    dropped = sorted({name for obj in objects for name in stand_ins.programs_beside(obj)})
    if dropped:
        warn(
            f"this tree came from a file with programs, which are dropped: {', '.join(dropped)}."
            f" To keep one, give save programs={{{dropped[0]!r}: load_program(source,"
            f" {dropped[0]!r})}}. To drop them on purpose, give it programs={{}}."
        )
    return encoded
