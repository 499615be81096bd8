"""diffrax: its solvers, terms and solutions."""

from .library import Library, names

LIBRARY = Library(
    "diffrax",
    public=("diffrax",),
    functions=("diffrax._event",),
    classes=("diffrax",),
    listed=names(
        {
            "diffrax": "ButcherTableau MultiButcherTableau",
            "diffrax._saveat": "save_y",
            "diffrax._root_finder._with_tols": "use_stepsize_tol",
        }
    ),
)
