"""Will a flight arrive late? nycflights13 in a database, as known two hours before departure."""

import datetime as dt
import sqlite3
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, Table, timed
from streamsel import connectors

#: Times are in UTC. The data gives local clock times, and the UTC hour of each departure.
SETUP = """
CREATE TABLE flights AS
SELECT row_number() OVER (ORDER BY time_hour, minute, carrier, flight, origin) AS id,
       carrier, tailnum, origin, dest, distance, hour, dep_delay, arr_delay,
       isodow(make_date(year, month, day)) AS weekday, scheduled,
       scheduled - INTERVAL 2 HOUR AS asked,
       date_trunc('hour', scheduled - INTERVAL 3 HOUR) AS observed,
       scheduled + to_minutes(dep_delay::INT) AS departed
FROM (SELECT *, timezone('UTC', time_hour) + to_minutes(minute::INT) AS scheduled
      FROM nycflights13_flights);
CREATE TABLE weather AS
SELECT origin, timezone('UTC', time_hour) AS observed,
       temp, dewp, humid, wind_speed, precip, pressure, visib
FROM nycflights13_weather;
CREATE TABLE planes AS SELECT tailnum, year AS built, seats FROM nycflights13_planes;
"""
FLIGHTS = """
SELECT id, carrier, tailnum, origin, dest, distance, hour, weekday, asked, observed,
       arr_delay > 15 AS late
FROM flights
WHERE arr_delay IS NOT NULL AND id % :step = 0 AND scheduled >= :start AND scheduled < :end
"""
TRAIN = (dt.datetime(2013, 1, 1), dt.datetime(2013, 10, 1))
TEST = (dt.datetime(2013, 10, 1), dt.datetime(2014, 1, 2))
NOT_FEATURES = ["tailnum", "asked", "observed"]
#: The keys by which past departures are summarised, and how far back.
HISTORY = {"origin": ["1h", "3h"], "carrier": ["3h", "1d"], "dest": ["1d"], "tailnum": ["12h"]}
STAGES = ("schedule", "+ weather and planes", "+ past departures")


def source(url: str, period: tuple[dt.datetime, dt.datetime], step: int, stage: int) -> ss.Source:
    parameters = {"step": step, "start": period[0], "end": period[1]}
    lookups = [
        connectors.sql(url, table="weather", key=["origin", "observed"]),
        connectors.sql(url, table="planes", key="tailnum"),
    ]
    history = [
        connectors.aggregate(
            url, table="flights", key=key, name=key, values="dep_delay",
            time="departed", cutoff="asked", windows=windows,
        )
        for key, windows in HISTORY.items()
    ]  # fmt: skip
    flights = connectors.sql(url, FLIGHTS, key="id", parameters=parameters)
    return connectors.join(flights, *[[], lookups, lookups + history][stage])


def related(url: str, step: int) -> ss.Source:
    """The same tables, with only the links given. An arrival is not known at the departure."""
    return connectors.related(
        url, "flights", "id", "asked", {"flights": "departed", "weather": "observed"},
        static="planes", ignore="flights.arr_delay",
        links=[
            "flights.(origin, observed) = weather.(origin, observed)",
            "flights.tailnum = planes.tailnum",
            *(f"flights.{key} = flights.{key}" for key in ("origin", "carrier", "dest")),
        ],
        query=FLIGHTS, parameters={"step": step, "start": TRAIN[0], "end": TRAIN[1]},
    )  # fmt: skip


def searched(url: str, step: int) -> dict[str, object]:
    """A row of the scores, for `related`."""
    train, later = related(url, step), {"step": step, "start": TEST[0], "end": TEST[1]}
    seconds, model = timed(lambda: selected(train, smooth=True))
    return {
        "columns": "found by related, smooth",
        "candidate columns": len(train.names) - len(NOT_FEATURES) - 2,
        "terms": len(model.terms),
        "AUC": model.evaluate(connectors.sql(url, FLIGHTS, "id", parameters=later))["auc"],
        "LightGBM AUC": None,
        "seconds": seconds,
    }


def selected(train: ss.Source, smooth: bool = False) -> ss.Model:
    """Flights of one day share its weather and its congestion, so the day is the cluster."""
    days = train.read(["asked"])["asked"].to_numpy() - np.timedelta64(7, "h")
    days = days.astype("datetime64[D]").astype(int)
    return ss.select(train, "late", drop=NOT_FEATURES, cluster=days, smooth=smooth)


def load(setting: Setting, path: Path) -> str:
    import duckdb

    with duckdb.connect(path) as connection:
        for name in ("flights", "weather", "planes"):
            connection.register(f"nycflights13_{name}", setting.table(f"nycflights13_{name}"))
        connection.execute(SETUP)
    return f"duckdb:///{path}"


def copy_to_sqlite(path: Path, copy: Path) -> None:
    import duckdb

    with duckdb.connect(path) as original, closing(sqlite3.connect(copy)) as connection, connection:
        for name in ("flights", "weather", "planes"):
            table = original.sql(f"FROM {name}").to_arrow_reader().read_all()
            columns = [
                c.cast(pa.timestamp("s")).cast(pa.string()) if pa.types.is_timestamp(c.type) else c
                for c in table.columns
            ]
            connection.execute(f"CREATE TABLE {name} ({', '.join(table.column_names)})")
            rows = zip(*(column.to_pylist() for column in columns), strict=True)
            connection.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(columns))})", rows
            )


def boosted_auc(train: ss.Source, test: ss.Source) -> float:
    """LightGBM on the same columns, stopped early on the last fifth of the training period."""
    import lightgbm
    from sklearn.metrics import roc_auc_score

    names = [name for name in train.names if name not in ("id", *NOT_FEATURES)]
    both = pa.concat_tables([train.read(names), test.read(names)]).to_pandas(
        strings_to_categorical=True
    )
    y = both.pop("late").to_numpy(int)
    both.columns = [f"x{i}" for i in range(both.shape[1])]
    n, cut = train.n_rows, train.n_rows * 4 // 5
    trees = lightgbm.train(
        {"objective": "binary", "learning_rate": 0.03, "num_leaves": 15, "verbose": -1},
        lightgbm.Dataset(both[:cut], y[:cut]),
        2000,
        [lightgbm.Dataset(both[cut:n], y[cut:n])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return float(roc_auc_score(y[n:], trees.predict(both[n:])))


def exports(model: ss.Model, path: Path) -> list[dict[str, object]]:
    import duckdb

    copy_to_sqlite(path, copy := path.with_suffix(".sqlite"))
    rows: list[dict[str, object]] = []
    for dialect, file, driver in (("duckdb", path, duckdb), ("sqlite", copy, sqlite3)):
        wanted = model.predict(f"{dialect}:///{file}")
        with closing(driver.connect(file)) as connection:
            query = model.to_sql(dialect=dialect)
            seconds, found = timed(lambda c=connection, q=query: c.execute(q).fetchall())
        gap = np.abs(np.array(sorted(found))[:, 1] - wanted).max()
        rows.append(
            {"dialect": dialect, "rows": len(found), "largest gap": gap, "seconds": seconds}
        )
    return rows


def erased_future(path: Path) -> list[dict[str, object]]:
    """Fetch the columns, erase all that became known from one moment on, and fetch them again."""
    import duckdb

    moment, url = dt.datetime(2013, 12, 5, 20), f"duckdb:///{path}"

    def fetched() -> pa.Table:
        hours = dt.timedelta(hours=6)
        data = source(url, (moment - hours, moment + hours), 1, len(STAGES) - 1)
        return data.read(data.names)

    before = fetched()
    with duckdb.connect(path) as connection:
        unknown = "UPDATE flights SET dep_delay = NULL, departed = NULL WHERE departed >= ?"
        connection.execute(unknown, [moment])
        # A report filed under an hour may be made at any time within that hour.
        connection.execute("DELETE FROM weather WHERE observed + INTERVAL 1 HOUR > ?", [moment])
    pairs = list(zip(before.to_pylist(), fetched().to_pylist(), strict=True))
    rows: list[dict[str, object]] = []
    for label, later in (("up to that moment", False), ("after it", True)):
        changed = [old != new for old, new in pairs if (old["asked"] > moment) == later]
        rows.append({"cut-off": label, "flights": len(changed), "with any change": sum(changed)})
    return rows


def run(setting: Setting) -> list[Table]:
    step = 80 if setting.quick else 10
    scores = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Some flights have no weather report or no registered plane.
        warnings.simplefilter("ignore", ss.StreamselWarning)
        url = load(setting, path := Path(folder) / "flights.duckdb")
        for stage, label in enumerate(STAGES):
            train, test = (source(url, period, step, stage) for period in (TRAIN, TEST))
            seconds, model = timed(lambda t=train: selected(t))
            scores.append(
                {
                    "columns": label,
                    "candidate columns": len(train.names) - len(NOT_FEATURES) - 2,
                    "terms": len(model.terms),
                    "AUC": model.evaluate(test)["auc"],
                    "LightGBM AUC": boosted_auc(train, test),
                    "seconds": seconds,
                }
            )
        scores.append(searched(url, step))
        terms = [{"term": t.name, "coefficient": t.coef, "p-value": t.p_value} for t in model.terms]
        sizes = f"{train.n_rows:,} flights to September, scored on {test.n_rows:,} later ones"
        return [
            Table(f"Arrival more than 15 minutes late: {sizes}", scores, ("columns", "AUC")),
            Table("The terms of the model with past departures", terms),
            Table("Exported SQL against predict", exports(model, path)),
            Table("With the future erased", erased_future(path)),
        ]
