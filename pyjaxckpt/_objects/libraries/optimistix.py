"""optimistix: its solvers and solutions."""

from .library import Library, names, words

LIBRARY = Library(
    "optimistix",
    public=words("optimistix optimistix.internal"),
    classes=("optimistix",),
    listed=names(
        {
            "optimistix": """dai_yuan fletcher_reeves hestenes_stiefel polak_ribiere max_norm
                rms_norm two_norm""",
            "optimistix._misc": "_default_no_verbose",
        }
    ),
)
