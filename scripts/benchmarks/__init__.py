"""Benchmarks against other libraries. Each module has a function `list_benchmarks(workload)`."""
