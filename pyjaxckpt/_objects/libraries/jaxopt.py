"""JAXopt: its states, and its proximal operators, projections and losses."""

from .library import Library, words

LIBRARY = Library(
    "jaxopt",
    public=words("jaxopt jaxopt.base jaxopt.prox jaxopt.projection jaxopt.loss"),
)
