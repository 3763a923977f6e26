"""Reading tables and writing files. Nothing here knows of models."""
