"""What a join adds to its first source: a part on a database, or a table from elsewhere."""

from dataclasses import dataclass

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.lookup import looked_up, own_names
from streamsel.connectors.database.part import Columns, Fetching, Part, Recipes
from streamsel.connectors.database.results import taken
from streamsel.connectors.database.rows import check_columns
from streamsel.connectors.rows import by_rows
from streamsel.data.source import Source
from streamsel.data.storage import Json


@dataclass(frozen=True, eq=False)
class Queried:
    """A part on its database. `recipes` are given when a model has recorded them."""

    part: Part
    session: Session
    recipes: Recipes | None = None
    prefix: str = ""

    @property
    def title(self) -> str:
        return self.part.query.title

    @property
    def needs(self) -> tuple[str, ...]:
        return self.part.needs

    def offered(self) -> Recipes:
        if self.recipes is not None:
            return self.recipes
        return _prefixed(self.part.recipes(self.session), self.prefix)

    def would_name(self, recipe: Json) -> str:
        return f"{self.prefix}{self.part.would_name(recipe)}"

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        return map(fetching.typed, self.part.fetch(recipes, self.session, fetching))


@dataclass(frozen=True, eq=False)
class Opened:
    """A table that is not a query, such as a file. Its `key` matches the columns in `needs`."""

    source: Source
    key: tuple[str, ...]
    needs: tuple[str, ...]
    title: str
    prefix: str = ""

    def offered(self) -> Recipes:
        check_columns(self.key, self.source.names, self.title)
        return _prefixed({n: {} for n in self.source.names if n not in self.key}, self.prefix)

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        own, theirs = own_names(recipes), Fetching(self.source, None, False).key(self.key)
        rows = looked_up(fetching.key(self.needs), theirs, self.title, fetching)
        fetching.notes += self.source.notes
        columns = taken(by_rows(self.source, list(own.values())), own, rows, self.title)
        return map(fetching.typed, columns) if fetching.trained else columns


Addition = Queried | Opened


def _prefixed(recipes: Recipes, prefix: str) -> Recipes:
    if not prefix:
        return recipes
    return {prefix + name: recipe or {"column": name} for name, recipe in recipes.items()}
