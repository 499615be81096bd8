"""diffrax: its solvers, terms and solutions."""

from .library import Library, words

LIBRARY = Library(
    "diffrax",
    public=("diffrax",),
    safe_methods=frozenset(words("contr derivative evaluate prod step vf vf_prod")),
)
