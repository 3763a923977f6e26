"""Conversions to other libraries' types."""
