"""The samplers, each a `Kernel`."""
