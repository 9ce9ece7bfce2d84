"""Generators, for `select(generate=[…])`. Subclass `Generator` to add your own."""

from streamsel.features.catalogue import defaults as defaults
from streamsel.features.generators.generator import Candidates as Candidates
from streamsel.features.generators.generator import Generator as Generator
from streamsel.features.generators.generator import Inputs as Inputs
from streamsel.features.generators.pairs import Differences as Differences
from streamsel.features.generators.pairs import Pairs as Pairs
from streamsel.features.generators.pairs import Ratios as Ratios
from streamsel.features.generators.pools import PooledInteractions as PooledInteractions
from streamsel.features.generators.pools import PooledLevels as PooledLevels
from streamsel.features.generators.products import Products as Products
from streamsel.features.generators.unary import Transforms as Transforms
from streamsel.features.text.components import Components as Components
from streamsel.features.text.pooled import PooledWords as PooledWords
from streamsel.features.text.tokenizers import register_tokenizer as register_tokenizer
from streamsel.features.text.words import Cooccurrences as Cooccurrences
from streamsel.features.text.words import Phrases as Phrases
from streamsel.features.text.words import Words as Words
