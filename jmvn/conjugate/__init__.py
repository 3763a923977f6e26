"""Summaries of rows, and the posteriors that have a closed form."""
