"""Every use of something that CPython does not promise to keep."""
