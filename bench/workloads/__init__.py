"""One module a workload, each with a docstring and `run(setting) -> list[Table]`."""
