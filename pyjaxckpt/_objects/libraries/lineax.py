"""lineax: its operators, solvers and tags."""

from typing import Any

from .library import Library, words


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
