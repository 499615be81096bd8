"""NumPy and ml_dtypes: their ufuncs and scalar types, and a few pure functions."""

from typing import Any

from .library import Library, names


def _is_ufunc_or_scalar_type(obj: Any) -> bool:
    import numpy as np  # not at the top: the command line reads these lists, and must start fast

    if type(obj) is np.ufunc:  # not those made by frompyfunc, which call anything
        return vars(np).get(obj.__name__) is obj
    return isinstance(obj, type) and issubclass(obj, np.generic)


LIBRARY = Library(
    "numpy",
    public=("numpy",),
    listed=names(
        {
            "numpy": """array asarray clip concatenate dot max mean min ones prod reshape stack
                std sum transpose var where zeros"""
        }
    ),
    admits=_is_ufunc_or_scalar_type,
)
ML_DTYPES = Library("ml_dtypes", public=("ml_dtypes",), admits=_is_ufunc_or_scalar_type)
