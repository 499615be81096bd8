"""The public functions: their signatures and their documentation."""
