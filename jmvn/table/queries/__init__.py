"""The implementation of each query on a `Model`."""
