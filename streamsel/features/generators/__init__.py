"""Generators of candidates from numbers, categories and times."""
