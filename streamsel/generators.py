"""Generators, for `select(generate=[…])`. Subclass `Generator` to add your own."""

from streamsel.features.catalogue import defaults
from streamsel.features.generator import Candidates, Generator, Inputs
from streamsel.features.pairs import Differences, Pairs, Ratios
from streamsel.features.products import Products
from streamsel.features.unary import Transforms

__all__ = [
    "Candidates",
    "Differences",
    "Generator",
    "Inputs",
    "Pairs",
    "Products",
    "Ratios",
    "Transforms",
    "defaults",
]
