"""Features found in linked tables, against the same sums done in Python."""

import datetime as dt
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import streamsel as ss
from streamsel import connectors
from streamsel.cli import main
from streamsel.connectors.database.queries import audit
from streamsel.features.expressions.variables import Column
from streamsel.model.terms import Term

START = dt.datetime(2024, 1, 1)
LINKS = [
    "loans.who = people.id",
    "orders.buyer = people.id",
    "items.order_no = orders.no",
    "items.sku = goods.sku",
]
TIMES = {"people": "joined", "orders": "placed", "items": "packed", "goods": "listed"}
PLANTED = "orders.items.sum(price, goods.aisle=toys, 30d)"


def days(numbers):
    return [START + dt.timedelta(days=int(number)) for number in numbers]


def shop(seed=0, loans=30, people=8, orders=60, items=150, late=True):
    """Everything happens on whole days, so that many rows fall on a cut-off or a window's edge.

    With `late`, some people, items and goods become known after the rows that refer to them.
    """
    draw = np.random.default_rng(seed).integers
    placed, order, asked = draw(120, size=orders), draw(orders, size=items), draw(40, 120, loans)
    return {
        "loans": {
            "id": np.arange(loans),
            "who": [f"p{i}" for i in draw(people, size=loans)],
            "asked": days(asked),
            "closed": days(asked + draw(20, size=loans)),
            "loss": draw(100, size=loans) / 10,
        },
        "people": {
            "id": [f"p{i}" for i in range(people)],
            "joined": days(draw(80, size=people) * late),
            "income": draw(10, 90, people),
        },
        "orders": {
            "no": np.arange(orders),
            "buyer": [f"p{i}" for i in draw(people, size=orders)],
            "placed": days(placed),
            "tip": draw(50, size=orders) / 10,
        },
        "items": {
            "order_no": order,
            "sku": draw(12, size=items),
            "packed": days(placed[order] + draw(-3, 9, items) * late),
            "price": draw(1, 99, items) / 10,
        },
        "goods": {
            "sku": np.arange(12),
            "aisle": ["toys", "food", "o'dds"] * 4,
            "listed": days(draw(90, size=12) * late),
        },
    }


def stored(database, tables):
    for name, columns in tables.items():
        database.put(name, columns)
    return database.url


def in_folder(folder, tables):
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
    return folder


def related(url, **options):
    options = {"key": "id", "cutoff": "asked", "times": TIMES, "links": LINKS, **options}
    return connectors.related(url, "loans", **options)


def records(tables, name):
    return pa.table(tables[name]).to_pylist()


def bought(tables, window=9999, aisle=None):
    """For each loan, the (days before its cut-off, price, sku) of the items that count."""
    orders, goods, by_buyer = records(tables, "orders"), records(tables, "goods"), {}
    for item in records(tables, "items"):
        order = orders[item["order_no"]]
        by_buyer.setdefault(order["buyer"], []).append((max(order["placed"], item["packed"]), item))
    return [
        [
            ((loan["asked"] - known).days, item["price"], item["sku"])
            for known, item in by_buyer.get(loan["who"], ())
            if 0 < (loan["asked"] - known).days <= window
            for good in [goods[item["sku"]]]
            if aisle is None or (good["aisle"] == aisle and good["listed"] < loan["asked"])
        ]
        for loan in records(tables, "loans")
    ]


def of_terms(source, names):
    """A model with one term for each of these columns."""
    x = np.random.default_rng(0).normal(size=(2, 50))
    terms = tuple(Term(Column(n, -1.0, -1e9, 1e9), n, 1.0, 0, 0, None) for n in names)
    blank = ss.select({"x": x[0]}, x[1], generate=False)
    return replace(blank, schema=source.schema(names), terms=terms, key="id")


def test_each_function_two_hops_away_is_fetched_and_exported(any_database):
    tables = shop()
    source = related(stored(any_database, tables))
    recent, toys = bought(tables, 30), bought(tables, 30, "toys")

    def each(function, lists=recent, empty=np.nan):
        return [
            function(*map(np.array, zip(*rows, strict=True))) if rows else empty for rows in lists
        ]

    wanted = {
        "sum(price, goods.aisle=toys, 30d)": each(lambda t, x, s: x.sum(), toys, 0),
        "share(goods.aisle=toys, 30d)": np.divide(
            each(lambda t, x, s: len(t), toys, 0), each(lambda t, x, s: len(t))
        ),
        "distinct(sku, 30d)": each(lambda t, x, s: len(set(s)), empty=0),
        "recency(30d)": each(lambda t, x, s: t.min()),
        "age()": each(lambda t, x, s: t.max(), bought(tables)),
        "rate(price)": each(lambda t, x, s: x.sum() / t.max(), bought(tables)),
        "std(price, 30d)": each(lambda t, x, s: x.std()),
        "last(price, 30d)": each(lambda t, x, s: x[t == t.min()].max()),
        "trend(price, 30d)": each(lambda t, x, s: np.polyfit(-t, x, 1)[0] if np.ptp(t) else np.nan),
    }
    every = bought(tables)

    def latest(t, x, count):
        return x[np.isin(t, np.unique(t)[:count])]

    wanted |= {
        "mean(price, last 3)": each(lambda t, x, s: latest(t, x, 3).mean(), every),
        "share(sku=1, last 10)": each(lambda t, x, s: np.mean(latest(t, s, 10) == 1), every),
        "mean(price, last 3 vs last 10)": each(
            lambda t, x, s: latest(t, x, 3).mean() - latest(t, x, 10).mean(), every
        ),
        "sum(price, 7d vs 30d)": each(lambda t, x, s: x[t <= 7].sum() - x.sum() * 7 / 30, empty=0),
    }
    wanted = {f"orders.items.{name}": values for name, values in wanted.items()}
    people = {row["id"]: row for row in records(tables, "people")}
    known = [(people[r["who"]], r["asked"]) for r in records(tables, "loans")]
    wanted["people.income"] = [p["income"] if p["joined"] < t else np.nan for p, t in known]
    wanted["people.days_since(joined)"] = [
        (t - p["joined"]).days if p["joined"] < t else np.nan for p, t in known
    ]
    assert np.isnan(wanted["people.income"]).any()
    found = source.read(list(wanted))
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name].to_numpy(), values, atol=1e-8, err_msg=name)
    model = of_terms(source, list(wanted))
    assert model.check_sql(any_database.url) < 1e-9
    np.testing.assert_array_equal(model.predict(any_database.url), model.predict(source))


def test_many_filters_in_one_query_give_what_each_gives_alone(any_database):
    url = stored(any_database, shop())
    measures = ["count(", "share(", "recency(", "distinct(sku, "]
    measures += [f"{f}(price, " for f in ("sum", "mean", "min", "last", "std", "trend")]
    aisles = [f"orders.items.{m}goods.aisle={a}, 30d)" for m in measures for a in ("toys", "o'dds")]
    skus = [f"orders.items.{m}sku={sku}, 30d)" for m in measures for sku in (1, 7)]
    names = [*aisles, *skus, "orders.items.mean(price, 30d)"]
    together = related(url).read(names)
    for some in (aisles, names[len(aisles) :]):
        alone = related(url).read(some)
        for name in some:
            np.testing.assert_allclose(together[name], alone[name], atol=1e-9, err_msg=name)
    assert np.nanmax(together["orders.items.std(price, goods.aisle=toys, 30d)"]) > 0


def test_declared_keys_are_followed_through_cycles_and_printed(any_database):
    any_database.execute(
        "CREATE TABLE staff (id INT PRIMARY KEY, boss INT, pay INT, "
        "FOREIGN KEY (boss) REFERENCES staff (id))",
        "CREATE TABLE desks (site INT, room INT, noise INT, PRIMARY KEY (site, room))",
        "CREATE TABLE jobs (no INT PRIMARY KEY, lead_by INT, done_by INT, a INT, b INT, y INT, "
        "FOREIGN KEY (lead_by) REFERENCES staff (id), FOREIGN KEY (done_by) REFERENCES staff (id), "
        "FOREIGN KEY (a, b) REFERENCES desks (site, room))",
        "INSERT INTO staff VALUES (1, NULL, 90)",
        "INSERT INTO staff VALUES (2, 1, 50), (3, 1, 40)",
        "INSERT INTO desks VALUES (1, 1, 5), (1, 2, 6)",
        "INSERT INTO jobs VALUES (2, 1, 3, 1, 2, 7), (1, 1, 2, 1, 1, 8)",
    )
    source = connectors.related(any_database.url, "jobs")
    names = ["staff[done_by].pay", "desks.noise", "staff[boss=lead_by].sum(pay)"]
    assert list(source.read(names).to_pydict().values()) == [[50, 40], [5, 6], [90, 90]]
    assert "Link jobs.(a, b) → desks.(site, room): one row." in repr(source)
    assert source.key == "no" and {"lead_by", "a"} <= set(source.drop)
    assert "jobs[lead_by].count()" in source.names
    assert not [name for name in source.names if "(y" in name or name.endswith(".y")]


def grown(source):
    """Its columns after every summary has won, twice."""
    for _ in range(2):
        source.grow(sorted(source.summaries), True)
    return [name for name in source.names if "." in name]


def random_schema(seed):
    """Tables that each refer to one or two earlier ones, and when each of their rows was known.

    A table's clock holds timestamps, dates, both, or is absent.
    """
    random, n = np.random.default_rng(seed), 60
    hours = random.integers(4, 8, 40) * 24 + random.choice([0, 9], 40)
    moments = np.datetime64("2024-01-01T00", "s") + hours.astype("timedelta64[h]")
    tables = {
        "t0": {"id": np.arange(6), "x": random.random(6)},
        "cases": {"id": np.arange(40), "t0_id": random.integers(6, size=40), "asked": moments},
    }
    known, times = {"t0": np.zeros(6, "datetime64[s]")}, {}
    for i, clock in enumerate(random.permutation(["time", "date", "both", "none", "none"]), 1):
        table = tables[f"t{i}"] = {"id": np.arange(n), "x": random.random(n)}
        known[f"t{i}"] = np.zeros(n, "datetime64[s]")
        for parent in {f"t{j}" for j in random.integers(i, size=2)}:
            table[f"{parent}_id"] = random.integers(len(known[parent]), size=n)
            known[f"t{i}"] = np.maximum(known[f"t{i}"], known[parent][table[f"{parent}_id"]])
        if clock != "none":
            known[f"t{i}"] = np.datetime64("2024-01-01", "s") + random.integers(9 * 86_400, size=n)
            cut = {"time": 0, "date": n, "both": n // 3}[clock]
            written = known[f"t{i}"].astype(str)
            table["at"], times[f"t{i}"] = [*(t[:10] for t in written[:cut]), *written[cut:]], "at"
    # A table with a dated parent may be called static or not.
    static = [
        t for t in known if t not in times and (seed % 2 or known[t].max() < moments.min() - 10**9)
    ]
    links = [
        f"{name}.{column} = {column[:2]}.id"
        for name, table in tables.items()
        for column in table
        if column.endswith("_id")
    ]
    return tables, known, {"times": times, "static": static, "links": links}


@pytest.mark.parametrize("seed", range(4))
def test_no_row_that_was_not_yet_known_changes_a_feature(make_database, seed):
    tables, known, options = random_schema(seed)
    dialect, moment = ["sqlite", "duckdb"][seed // 2 % 2], np.datetime64("2024-01-07T09")
    whole, past = make_database(dialect), make_database(dialect)
    for name, table in tables.items():
        whole.put(name, table)
        past.put(name, pa.table(table).filter(known[name] < moment) if name in known else table)
    source = connectors.related(whole.url, "cases", "id", "asked", **options)
    source.grow(sorted(source.summaries), True)
    names = source.names[3:]
    names = [*names[::4], *(name for name in names if name.endswith("count()"))]
    schema = source.schema(names)
    old, new = (
        s.read(schema.names) for s in (source, connectors.open_source(past.url, schema=schema))
    )
    early = tables["cases"]["asked"] <= moment
    assert old.filter(early).to_pydict() == new.filter(early).to_pydict()
    assert old.filter(~early).to_pydict() != new.filter(~early).to_pydict()


def test_undated_rows_take_the_times_of_their_parents(any_database):
    tables = shop()
    del tables["items"]["packed"]
    tables["items"]["sku"] = pa.array(tables["items"]["sku"], mask=np.arange(150) % 7 == 0)
    tables["loans"]["sku"] = np.arange(30) % 12
    times = {name: time for name, time in TIMES.items() if name != "items"}
    links = ["loans.sku = goods.sku", *LINKS[2:]]
    source = related(stored(any_database, tables), times=times, links=links, ignore="people")
    placed, listed = tables["orders"]["placed"], tables["goods"]["listed"]
    wanted = [
        sum(
            item["sku"] == loan["sku"]
            and max(placed[item["order_no"]], listed[loan["sku"]]) < loan["asked"]
            for item in records(tables, "items")
        )
        for loan in records(tables, "loans")
    ]
    assert source.read(["items.count()"])[0].to_pylist() == wanted
    with pytest.raises(ss.StreamselError, match=r"--time-of orders\.placed"):
        related(
            any_database.url,
            times={"goods": "listed"},
            links=links,
            static="items",
            ignore="orders",
        )
    assert "known at the end of goods.listed and the end of orders.placed" in repr(source)
    assert of_terms(source, ["items.count()"]).check_sql(any_database.url) == 0


def test_a_rows_own_undated_children_count_only_if_they_are_static(tmp_path):
    tables = shop()
    del tables["items"]["packed"]
    options = {"key": "no", "cutoff": "placed", "links": LINKS[2]}
    source = connectors.related(in_folder(tmp_path, tables), "orders", **options)
    with pytest.warns(ss.StreamselWarning, match="None of the 60 rows"):
        assert not any(source.read(["items.count()"])[0].to_pylist())
    assert "call the table static" in repr(source)
    source = connectors.related(tmp_path, "orders", static="items", **options)
    assert sum(source.read(["items.count()"])[0].to_pylist()) == 150


def test_one_error_proposes_all_that_is_missing_and_plain_links_are_found(tmp_path, capsys):
    random = np.random.default_rng(0)
    tables = {
        "positions": {
            "id": np.arange(400),
            "storeId": np.arange(400) % 50,
            "asked": days(range(400)),
        },
        "stores": {"id": np.arange(50), "size": random.random(50)},
        "sales": {
            "store_id": random.integers(50, size=900),
            "position": random.integers(9, size=900),
            "placed": days(range(900)),
            "sold on": days(range(2, 902)),
        },
    }
    tables["positions"]["y"] = (
        tables["stores"]["size"][np.arange(400) % 50] + random.random(400) / 9
    )
    command = [
        "select",
        str(in_folder(tmp_path, tables)),
        "--related",
        "--table",
        "positions",
        "-t",
        "y",
    ]
    assert main(command) == 2
    error = capsys.readouterr().err
    assert "values: positions.storeId = stores.id, sales.store_id = stores.id." in error
    flags = shlex.split(error.splitlines()[1])
    assert flags == ["--cutoff", "asked", "--time-of", "sales.sold on", "--static", "stores"]
    model, query = tmp_path / "model.json", tmp_path / "score.sql"
    rows = ["--query", "SELECT * FROM positions WHERE id < 300", "--no-generate"]
    assert main([*command, *flags, *rows, "-o", str(model), "--sql", str(query)]) == 0
    scored = connectors.sql(tmp_path, query.read_text())
    assert (scored.names, scored.n_rows) == (["id", "prediction"], 400)
    said = dict(audit(ss.load(model).schema))
    assert (said["Cut-off"], said["Static tables"]) == ("asked", "stores")
    assert "sales.sold on" in said["Times"] and said["Query"] == rows[1]


def test_times_that_the_database_cannot_read_are_refused(make_database):
    tables = shop()
    placed = [f"{day:%Y-%m-%d}" for day in tables["orders"]["placed"]]
    for odd in (
        [f"{day:%d/%m/%Y}" for day in tables["orders"]["placed"]],
        ["2024/01/31", *placed[1:]],
    ):
        tables["orders"]["placed"] = odd
        with pytest.raises(ss.StreamselError, match=r"cannot read .* in 'placed'"):
            related(stored(make_database("sqlite"), tables))


def test_what_could_leak_is_refused_or_left_out(tmp_path):
    folder = in_folder(tmp_path, shop())
    for options, cause in [
        ({"times": {"people": "joined"}, "static": ["goods", "orders"]}, "--time-of items.packed"),
        ({"cutoff": None}, "--cutoff asked"),
        ({"cutoff": None, "times": {}, "static": "goods"}, "--time-of orders.placed"),
        ({"static": "goods"}, "both have a time and be static"),
        ({"times": {**TIMES, "items": "price"}}, "both be times"),
        ({"ignore": "people.incom"}, "Did you mean 'income'"),
        ({"links": ["loans.who = peple.id"]}, "Did you mean 'people'"),
        ({"links": ["loans.who = orders.no"]}, "cannot be linked"),
        ({"links": ["loans.who"]}, "not a link"),
        ({"links": [], "ignore": "loans.who"}, "No table is linked"),
    ]:
        with pytest.raises(ss.StreamselError, match=cause):
            related(folder, **options)
    closed = related(folder, ignore=["items", "orders.tip"])
    assert "loans[who].recency()" in closed.names
    assert not [n for n in grown(closed) if any(w in n for w in ("loss", "tip", "items"))]
    assert "closed" in related(folder, times={**TIMES, "loans": "closed"}).drop
    with pytest.warns(ss.StreamselWarning, match="before the row's own cut-off"):
        early = related(folder, cutoff="closed", times={**TIMES, "loans": "asked"})
    assert not [name for name in early.names if "(loss" in name]


def planted():
    tables = shop(loans=500, people=200, orders=1500, items=5000, late=False)
    spent = np.array([sum(row[1] for row in rows) for rows in bought(tables, 30, "toys")])
    tables["loans"]["loss"] = spent / spent.std() + np.random.default_rng(1).normal(size=500)
    del tables["loans"]["closed"]
    return tables


def test_a_summary_with_a_filter_and_a_window_is_found_and_stands_alone(tmp_path):
    source = related(in_folder(tmp_path, planted()))
    opening = len(source.names)
    model = ss.select(source, "loss", generate=False, checkpoint=tmp_path / "run.json")
    assert PLANTED in model.columns and model.cluster == "who"
    assert opening < 20 < len(source.names) < 400
    resumed = ss.select(related(tmp_path), "loss", generate=False, checkpoint=tmp_path / "run.json")
    assert resumed.columns == model.columns
    alone = model.refit(tmp_path, without=set(model.columns) - {PLANTED})
    (tmp_path / "people.parquet").unlink()
    assert "people" not in alone.to_sql() and alone.check_sql(tmp_path) < 1e-9


def test_a_total_is_offered_no_later_than_one_that_could_stand_in_for_it(tmp_path):
    source, totals = related(in_folder(tmp_path, planted())), ("count(", "sum(price, ")
    wanted = {f"orders.items.{total}goods.aisle=toys, 7d)" for total in totals}
    for winner in ("orders.items.count(7d)", "orders.items.count(goods.aisle=toys, 30d)"):
        source.rewound().read([winner])
        assert wanted <= set(source.grow([winner], False))
    source.rewound().grow([], True)
    assert wanted <= set(source.grow([], True))


def test_a_bound_on_memory_limits_the_summaries_or_is_refused(make_database):
    source = related(stored(make_database("sqlite"), planted()))
    with pytest.raises(ss.StreamselError, match=r"holds all 500 rows.* max_memory='\d+MB'"):
        ss.select(source, "loss", max_memory="500kB")
    model = ss.select(source, "loss", generate=False, max_memory="1.5MB")
    assert any("max_memory has room for" in note for note in model.notes)
    assert 20 < len(source.names) <= (1.5e6 / 500 - 800) / 56


def test_one_command_goes_from_a_folder_to_a_model_and_its_query(tmp_path, capsys):
    tables = planted()
    for name in ("loans", "people"):
        pyarrow.csv.write_csv(pa.table(tables[name]), tmp_path / f"{name}.csv")
    model, query = str(tmp_path / "model.json"), tmp_path / "score.sql"
    rows = "SELECT id, who, asked, loss + income AS y FROM loans JOIN "
    rows += "(SELECT id AS who, income FROM people) USING (who)"
    command = ["select", str(tmp_path), "--table", "rows", "--query", rows, "--target", "y"]
    command += ["--related", "--link", "rows.who = people.id", "--cutoff", "asked", "--key", "id"]
    assert main([*command, "--no-generate"]) == 2
    assert "--time-of people.joined" in capsys.readouterr().err
    command += ["--static", "people", "--no-generate", "-o", model, "--sql", str(query)]
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert "people.income" in out and "Link rows.who → people.id" in err and "agrees" in err
    assert main(["predict", model, str(tmp_path), "-o", str(tmp_path / "out.txt")]) == 0
    query.write_text(query.read_text().replace('"people"', "(SELECT id, 1 AS income FROM people)"))
    assert main(["check", model, str(tmp_path), "--sql", str(query)]) == 2
    assert "disagrees with predict on 500 of 500 rows" in capsys.readouterr().err
    assert main([*command, "--table", "loans"]) == 2
    assert "--table takes one value" in capsys.readouterr().err
