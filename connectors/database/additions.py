"""What a join adds to its first source: a part on a database, or a table from elsewhere."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.kept import slabs
from streamsel.connectors.database.part import Fetching, Part, Recipes, looked_up, own_names
from streamsel.connectors.database.rows import check_columns
from streamsel.data.source import Matrix, Source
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

    def group(self, recipe: Json) -> Hashable:
        return self.part.group(recipe)

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Iterator[pa.Table | Matrix]:
        return self.part.fetch(recipes, self.session, fetching)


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

    def group(self, recipe: Json) -> Hashable:
        return None

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Iterator[pa.Table]:
        ours, theirs = fetching.first.read(self.needs), self.source.read(self.key)
        rows = looked_up(ours, theirs, self.title, fetching)
        fetching.notes += self.source.notes
        own = own_names(recipes)
        for slab in slabs(list(recipes), max(len(ours), len(theirs))):
            yield self.source.read([own[name] for name in slab]).rename_columns(slab).take(rows)


Addition = Queried | Opened


def _prefixed(recipes: Recipes, prefix: str) -> Recipes:
    if not prefix:
        return recipes
    return {prefix + name: recipe or {"column": name} for name, recipe in recipes.items()}
