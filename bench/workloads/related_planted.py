"""A summary with a filter and a window, planted two tables away: is it found, and is noise?"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamsel as ss
from bench.harness import Setting, Table
from streamsel import connectors

LOANS, PEOPLE, ORDERS, ITEMS, GOODS, AISLES = 1000, 500, 8000, 24_000, 200, 8
#: The standard deviation of the planted summary's effect, where that of the noise is 1.
EFFECT = 0.5
OPTIONS = {
    "key": "id",
    "cutoff": "asked",
    "times": {"orders": "placed"},
    "static": ["people", "items", "goods"],
    "links": [
        "loans.person = people.id",
        "orders.buyer = people.id",
        "items.order_id = orders.id",
        "items.sku = goods.sku",
    ],
}


def write_shop(folder: Path, seed: int, effect: float) -> str:
    """Write the tables, and return the planted summary's name. Its aisle and window vary."""
    random = np.random.default_rng(seed)
    aisle, window = random.integers(AISLES), random.choice([7, 30, 90])
    person, asked = random.integers(PEOPLE, size=LOANS), random.integers(120, 365, LOANS)
    buyer, placed = random.integers(PEOPLE, size=ORDERS), random.integers(365, size=ORDERS)
    order, sku = random.integers(ORDERS, size=ITEMS), random.integers(GOODS, size=ITEMS)
    price = random.gamma(2, 10, ITEMS).round(2)
    spent = np.bincount(order, price * (sku % AISLES == aisle), ORDERS)
    ago = asked[:, None] - placed
    planted = ((person[:, None] == buyer) & (ago > 0) & (ago <= window)) @ spent
    # People differ in ways that no table shows, so their loans depend on each other.
    noise = 0.6 * random.normal(size=PEOPLE)[person] + 0.8 * random.normal(size=LOANS)
    start = np.datetime64("2024-01-01")
    tables = {
        "loans": {
            "id": range(LOANS),
            "person": person,
            "asked": start + asked,
            "y": effect * planted / planted.std() + noise,
        },
        "people": {"id": range(PEOPLE), "age": random.integers(18, 80, PEOPLE)},
        "orders": {
            "id": range(ORDERS),
            "buyer": buyer,
            "placed": start + placed,
            "channel": random.choice(["web", "phone", "shop"], ORDERS),
            "postage": random.gamma(2, 2, ORDERS).round(2),
        },
        "items": {"order_id": order, "sku": sku, "price": price, "kilos": random.random(ITEMS)},
        "goods": {"sku": range(GOODS), "aisle": [f"a{i % AISLES}" for i in range(GOODS)]},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    return f"orders.items.sum(price, goods.aisle=a{aisle}, {window}d)"


def run(setting: Setting) -> list[Table]:
    runs, rows = 2 if setting.quick else 20, []
    for label, effect, first_seed in (("planted", EFFECT, 100), ("no signal", 0.0, 200)):
        found, selecting, tried = 0, 0, []
        for seed in range(first_seed, first_seed + runs):
            with tempfile.TemporaryDirectory() as folder:
                planted = write_shop(Path(folder), seed, effect)
                source = connectors.related(folder, "loans", **OPTIONS)
                model = ss.select(source, "y")
            found += planted in model.columns
            selecting += bool(model.terms)
            tried.append(len(source.summaries))
        rows.append(
            {
                "target": label,
                "runs": runs,
                "with the planted summary": found,
                "with any term": selecting,
                "median summaries tried": np.median(tried),
            }
        )
    return [Table("A planted summary, two tables away", rows)]
