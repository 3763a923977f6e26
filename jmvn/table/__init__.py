"""Host code for tables with named columns."""
