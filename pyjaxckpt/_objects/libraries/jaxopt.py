from .library import Library, words

LIBRARY = Library(
    "jaxopt",
    public=words("jaxopt jaxopt.base jaxopt.prox jaxopt.projection jaxopt.loss"),
    exports=words("jaxopt.prox jaxopt.projection jaxopt.loss"),
    classes=("jaxopt",),
)
