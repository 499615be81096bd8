"""lineax: its operators, solvers and tags."""

from .library import Library, words

TOKEN_HOMES = ("lineax._solve",)  # whose tokens say which solver made a state


LIBRARY = Library(
    "lineax",
    public=words("lineax lineax.internal"),
    safe_methods=frozenset(words("as_matrix in_size in_structure mv out_size out_structure")),
)
