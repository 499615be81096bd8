"""Makes conformance/cases. It builds every byte itself, and imports nothing from pyjaxckpt."""
