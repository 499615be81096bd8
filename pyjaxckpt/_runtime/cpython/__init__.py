"""Every use of something that CPython does not promise to keep."""

import platform

PYTHON = f"Python {platform.python_version()}"
