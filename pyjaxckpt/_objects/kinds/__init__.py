"""One module for each node kind, with its way in and its way out."""
