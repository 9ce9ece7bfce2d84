"""Wealth, spending rules and their risk. This part sees p-values only."""
