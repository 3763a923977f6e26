"""`run_chains`, which runs any kernel."""
