"""Pytrees, validation, linear algebra, bulk random numbers and special functions."""
