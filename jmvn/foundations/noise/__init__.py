"""Random numbers in bulk. A `Kernel` describes its noise with these requests."""

from jmvn.foundations.noise.requests import Keys, Normal, Uniform

__all__ = ["Keys", "Normal", "Uniform"]
