"""Benchmarks beside peers. Run `python -m bench --help`."""
