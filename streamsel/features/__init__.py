"""Expressions, and the generators that propose them."""

# Importing a kind of expression registers it, and a saved file may hold any built-in kind.
from streamsel.features.expressions import composites, levels, shapes  # noqa: F401
from streamsel.features.text import components  # noqa: F401
