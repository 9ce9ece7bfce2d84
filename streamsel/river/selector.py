"""Feature selection as a step of a River pipeline."""

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from streamsel.connectors.tables.frames import is_a
from streamsel.engine.window import FEWEST_ROWS, Schedule
from streamsel.errors import require
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import Column
from streamsel.inference.family import family_named
from streamsel.investing.spending import whole
from streamsel.model.terms import unique_names
from streamsel.river.choosing import Chooser, Generate
from streamsel.river.rows import Row, RowFrame, keys_of, row_of, rows_of

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")


class OnlineSelector(
    Chooser,
    base.MiniBatchSupervisedTransformer,
    base.MiniBatchTransformer,
    base.SupervisedTransformer,
):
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
        self.window = whole("window", window, FEWEST_ROWS)
        self.family, self.passthrough = family, passthrough
        chosen = None if family == "auto" else family_named(family)
        super().__init__(alpha, Schedule(self.window, self.window), chosen, generate, independent)
        #: The keys that are passed on as they are, and the generated terms by their names.
        self._keys: dict[Hashable, None] = {}
        self._made: dict[str, Expression] = {}

    @property
    def selected(self) -> list[Hashable]:
        """The selected keys in the order in which they entered, and then the generated ones."""
        return [*self._keys, *self._made]

    def transform_one(self, x: Mapping[Any, Any]) -> dict[Any, Any]:
        """The selected keys that `x` has, with their values as they are, and the generated ones."""
        if self._passes_all:
            return dict(x)
        kept = {key: x[key] for key in self._keys if key in x}
        return kept | self._generated(row_of(x)) if self._made else kept

    def transform_many(self, X: Any) -> Any:
        """The selected columns that a data frame has, and the generated ones."""
        places = {key: at for at, key in enumerate(keys_of(X))}
        kept = [
            places[key] for key in (places if self._passes_all else self._keys) if key in places
        ]
        rows = [self._generated(row) for row in rows_of(X)] if self._made else []
        made = {name: [row[name] for row in rows] for name in self._made}
        if is_a(X, "pandas", "DataFrame"):
            return X.iloc[:, kept].assign(**made)
        if is_a(X, "pyarrow", "Table"):
            X = X.select(kept)
            for name, values in made.items():
                X = X.append_column(name, [values])
            return X
        return type(X)({**X[:, kept].to_dict(), **made})

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        # River's checks are shorter than one default window.
        yield {"window": FEWEST_ROWS}

    @property
    def _passes_all(self) -> bool:
        return self.passthrough and not self._driver.count

    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        if self._add(row, target, weight):
            terms, features = self._terms, self._features
            made = [t for t in terms if self.generate and not isinstance(t, Column)]
            self._keys = {features[t.columns[0]][0]: None for t in terms if t not in made}
            self._made = dict(zip(unique_names([t.name for t in made]), made, strict=True))

    def _generated(self, row: Row) -> dict[str, float]:
        frame = RowFrame(row, self._features)
        return {name: float(frame.value(term)) for name, term in self._made.items()}
