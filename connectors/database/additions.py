"""What a join adds to its first source: a part on a database, or a table from elsewhere."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.kept import slabs
from streamsel.connectors.database.part import Fetching, Part, Recipes, looked_up
from streamsel.connectors.database.rows import check_columns
from streamsel.data.source import Matrix, Source
from streamsel.data.storage import Json


@dataclass(frozen=True, eq=False)
class Queried:
    """A part on its database. `recipes` are given when a model has recorded them."""

    part: Part
    session: Session
    recipes: Recipes | None = None

    @property
    def title(self) -> str:
        return self.part.query.title

    @property
    def needs(self) -> tuple[str, ...]:
        return self.part.needs

    def offered(self) -> Recipes:
        return self.part.recipes(self.session) if self.recipes is None else self.recipes

    def group(self, recipe: Json) -> Hashable:
        return self.part.group(recipe)

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Iterator[pa.Table | Matrix]:
        return self.part.fetch(recipes, self.session, fetching)


@dataclass(frozen=True, eq=False)
class Opened:
    """A table that is not a query, such as a file. It is matched on the columns in `needs`."""

    source: Source
    needs: tuple[str, ...]
    title: str

    def offered(self) -> Recipes:
        check_columns(self.needs, self.source.names, self.title)
        return {name: {} for name in self.source.names if name not in self.needs}

    def group(self, recipe: Json) -> Hashable:
        return None

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Iterator[pa.Table]:
        ours, theirs = fetching.first.read(self.needs), self.source.read(self.needs)
        rows = looked_up(ours, theirs, self.title, fetching)
        fetching.notes += self.source.notes
        for slab in slabs(list(recipes), max(len(ours), len(theirs))):
            yield self.source.read(slab).take(rows)


Addition = Queried | Opened
