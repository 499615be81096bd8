"""lineax: its operators, solvers and tags."""

from typing import Any

from .library import Library, words

TOKEN_HOMES = ("lineax._solve",)  # whose tokens say which solver made a state


def _is_tag(obj: Any) -> bool:
    return type(obj).__module__ == "lineax._tags"


LIBRARY = Library(
    "lineax",
    public=words("lineax lineax.internal"),
    exports=("lineax",),
    functions=("lineax._norm",),
    classes=("lineax",),
    admits=_is_tag,
)
