"""Distributions truncated to a box: probabilities and exact draws."""
