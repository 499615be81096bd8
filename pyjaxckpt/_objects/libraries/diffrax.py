"""diffrax: its solvers, terms and solutions."""

from .library import Library, names

LIBRARY = Library(
    "diffrax",
    public=("diffrax",),
    exports=("diffrax",),
    functions=("diffrax._event", "diffrax._root_finder._with_tols"),
    classes=("diffrax",),
    listed=names(
        {
            "diffrax": """ButcherTableau MultiButcherTableau StochasticButcherTableau
                Sil3.interpolation_cls ThirdOrderHermitePolynomialInterpolation.from_k""",
            "diffrax._saveat": "save_y",
            "diffrax._root_finder._with_tols": "use_stepsize_tol",
        }
    ),
    refused=frozenset({"citation"}),  # it prints
)
