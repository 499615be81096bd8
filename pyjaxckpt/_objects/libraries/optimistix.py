"""optimistix: its solvers and solutions."""

from .library import Library, names, words

LIBRARY = Library(
    "optimistix",
    public=words("optimistix optimistix.internal"),
    exports=("optimistix",),
    classes=("optimistix",),
    listed=names({"optimistix._misc": "_default_no_verbose"}),
)
