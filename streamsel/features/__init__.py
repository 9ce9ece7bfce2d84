"""Expressions, and the generators that propose them."""

# Importing a kind of expression registers it, and a saved file may hold any built-in kind.
from streamsel.features import components, composites, levels, phrases, transforms, variables

__all__ = ["components", "composites", "levels", "phrases", "transforms", "variables"]
