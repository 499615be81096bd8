"""The files of other libraries: one module for each format, and `detect` to tell them apart."""
