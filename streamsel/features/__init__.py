"""Expressions, and the generators that propose them."""
