"""Generators, for `select(generate=[…])`. Subclass `Generator` to add your own."""

from streamsel.features.catalogue import defaults
from streamsel.features.components import Components
from streamsel.features.generator import Candidates, Generator, Inputs
from streamsel.features.pairs import Differences, Pairs, Ratios
from streamsel.features.products import Products
from streamsel.features.tokenizers import register_tokenizer
from streamsel.features.unary import Transforms
from streamsel.features.words import Cooccurrences, Phrases, Words

__all__ = [
    "Candidates",
    "Components",
    "Cooccurrences",
    "Differences",
    "Generator",
    "Inputs",
    "Pairs",
    "Phrases",
    "Products",
    "Ratios",
    "Transforms",
    "Words",
    "defaults",
    "register_tokenizer",
]
