"""The files that jaxswarm writes, as arrays and headers."""
