"""Contests between methods of selection."""
