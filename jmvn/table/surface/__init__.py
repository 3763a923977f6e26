"""Response surfaces over named columns: designs, fitting and queries."""
