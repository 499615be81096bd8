"""optimistix: its solvers and solutions."""

from .library import Library, words

LIBRARY = Library(
    "optimistix",
    public=words("optimistix optimistix.internal"),
)
