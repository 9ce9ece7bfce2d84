"""Feature selection as a step of a River pipeline."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from river import base

from streamsel.connectors.tables.frames import is_a
from streamsel.engine.streams.window import FEWEST_ROWS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import Column
from streamsel.inference.family import family_named
from streamsel.model.terms import unique_names
from streamsel.river.choosing import Chooser, Generate
from streamsel.river.rows import columns_of, row_of, rows_of
from streamsel.river.terms import RowTerms


class OnlineSelector(Chooser, base.Transformer):
    """Passes on the features that help to predict the target, and need not be told how many.

    Rows are gathered into windows. At the end of each, selected features that have stopped helping
    are dropped. The others are screened on its fresh rows, and the strongest get an honest test.
    All are paid for from one wealth, which keeps the expected share of false selections,
    E[V]/(E[R]+1), at or below `alpha`. Memory holds a few windows, however many keys go by.

    A key is any hashable. Its value is a number, a date, or a text that names a category. An
    absent key counts as 0, and None or NaN as missing.

    Parameters
    ----------
    alpha
        The share of false selections to allow.
    window
        The rows in a window. A smaller one reacts sooner, and a larger one finds weaker features.
        It grows, up to 20 times, while it has too few events to refit the selected features.
    family
        "gaussian", "poisson", "binomial" or "multinomial". With "auto", booleans, texts, any two
        values and up to 30 different integers are classes, and other numbers are Gaussian.
    generate
        True, or a list of generators, to select transforms and products too. Those, and the
        levels of categories, are then passed on as numbers, each under its name.
    passthrough
        Whether every feature is passed on until the first window has been tested. Else none is.
    independent
        Whether to take the rows as independent, whatever they look like.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> selector = OnlineSelector()
    >>> for _ in range(500):
    ...     x = dict(enumerate(rng.normal(size=50)))
    ...     selector.learn_one(x, 2 * x[7] - x[42] + rng.normal())
    >>> list(selector.transform_one(x))
    [7, 42]
    """

    _supervised = True

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        window: int = 250,
        family: str = "auto",
        generate: Generate = False,
        passthrough: bool = False,
        independent: bool = False,
    ) -> None:
        self.family, self.passthrough = family, passthrough
        self._family = None if family == "auto" else family_named(family)
        super().__init__(
            alpha=alpha, window=window, generate=generate, independent=independent, max_terms=None
        )

    @property
    def selected(self) -> list[Hashable]:
        """The selected keys in the order in which they entered, and then the generated ones."""
        return [*self._keys, *self._names]

    def transform_one(self, x: Mapping[Any, Any]) -> dict[Any, Any]:
        """The selected keys that `x` has, with their values as they are, and the generated ones."""
        made = zip(self._names, self._made(row_of(x)), strict=True) if self._names else ()
        return {key: x[key] for key in self._passed(x)} | dict(made)

    def transform_many(self, X: Any) -> Any:
        """The selected columns that a data frame has, and the generated ones."""
        columns = columns_of(X)
        kept, rows = self._passed(columns), list(map(self._made, rows_of(X) if self._names else ()))
        made = {name: [row[at] for row in rows] for at, name in enumerate(self._names)}
        if is_a(X, "pandas", "DataFrame"):
            return X.iloc[:, list(map(list(columns).index, kept))].assign(**made)
        build = pa.table if isinstance(X, pa.Table) else type(X)
        return build({key: columns[key] for key in kept} | made)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        # River's checks are shorter than one default window.
        yield {"window": FEWEST_ROWS}

    def _passed(self, x: Mapping[Any, Any]) -> list[Hashable]:
        if self.passthrough and not self._search.count:
            return list(x)
        return [key for key in self._keys if key in x]

    def _start(self) -> None:
        self._take_terms([])

    def _take_terms(self, terms: list[Expression]) -> None:
        """A key is passed on as it is, unless its term is generated, which goes under its name."""
        made = [term for term in terms if self.generate and not isinstance(term, Column)]
        self._keys = {self._features[t.columns[0]][0]: None for t in terms if t not in made}
        self._made = RowTerms(made, self._features)
        self._names = unique_names([term.name for term in made])


# Before 0.28, River's unions and pipelines tell by these classes what a step can do.
for _kind in ("SupervisedTransformer", "MiniBatchTransformer", "MiniBatchSupervisedTransformer"):
    if hasattr(base, _kind):
        getattr(base, _kind).register(OnlineSelector)
