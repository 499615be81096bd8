"""The conformance runner, and the reference implementation's adapter to it."""
