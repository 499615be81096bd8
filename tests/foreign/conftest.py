from support.converting import convert, run  # noqa: F401
