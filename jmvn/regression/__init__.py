"""Response surfaces: Student-t processes, averaged over their hyperparameters."""
