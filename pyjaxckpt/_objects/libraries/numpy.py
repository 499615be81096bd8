"""NumPy and ml_dtypes: what their arrays let code do."""

from .library import Library, names, words

LIBRARY = Library(
    "numpy",
    public=("numpy",),
    in_source=names({"numpy": "finfo iinfo"}),
    safe_methods=frozenset(words("nonzero searchsorted tolist view")),
    unsafe_attributes=frozenset(words("cffi ctypes dump dumps setfield setflags tofile")),
)
ML_DTYPES = Library("ml_dtypes", public=("ml_dtypes",))
