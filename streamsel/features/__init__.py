"""Expressions, and the generators that propose them."""

# Importing a kind of expression registers it, and a saved file may hold any built-in kind.
from streamsel.features.expressions import composites, grids, levels, shapes, transforms, variables
from streamsel.features.text import components, phrases, pooled

__all__ = [
    "components",
    "composites",
    "grids",
    "levels",
    "phrases",
    "pooled",
    "shapes",
    "transforms",
    "variables",
]
