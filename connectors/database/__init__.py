"""Queries, joins and aggregates as sources."""
