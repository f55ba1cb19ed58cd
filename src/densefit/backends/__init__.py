"""The back ends that compute with a network's parameters, and the `Model` that holds both."""
