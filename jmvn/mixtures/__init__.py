"""Fitting Gaussian mixtures: priors, EM, missing data and the number of components."""
