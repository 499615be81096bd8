"""Mirrors: trees of a model's shape whose values are not weights, such as Adam's moments."""
