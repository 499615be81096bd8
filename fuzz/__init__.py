"""A fuzzer for everything that reads a checkpoint."""
