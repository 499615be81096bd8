"""What JAX makes by tracing: jaxprs, linearised functions and exported modules."""

from . import exported, jaxprs, linear_maps

CODECS = (jaxprs.CODEC, jaxprs.WITH_CONTEXTS, linear_maps.CODEC, exported.CODEC)
