"""Generators, for `select(generate=[…])`. Subclass `Generator` to add your own."""

from streamsel.features.catalogue import defaults
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.features.generators.pairs import Differences, Pairs, Ratios
from streamsel.features.generators.pools import PooledInteractions, PooledLevels
from streamsel.features.generators.products import Products
from streamsel.features.generators.unary import Transforms
from streamsel.features.text.components import Components
from streamsel.features.text.pooled import PooledWords
from streamsel.features.text.tokenizers import register_tokenizer
from streamsel.features.text.words import Cooccurrences, Phrases, Words

__all__ = [
    "Candidates",
    "Components",
    "Cooccurrences",
    "Differences",
    "Generator",
    "Inputs",
    "Pairs",
    "Phrases",
    "PooledInteractions",
    "PooledLevels",
    "PooledWords",
    "Products",
    "Ratios",
    "Transforms",
    "Words",
    "defaults",
    "register_tokenizer",
]
