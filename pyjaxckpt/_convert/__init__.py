"""`convert`: open a file of any format, select from it, cast it and write another."""
