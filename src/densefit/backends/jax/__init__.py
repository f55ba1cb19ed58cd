"""The reference model compiled by JAX, for a GPU."""
