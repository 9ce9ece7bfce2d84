"""featuretools and LightGBM on a task of the `related` workload.

It imports nothing from this project, so that it can run in an environment of its own:
`python featuretools_peer.py TASK DATA ROWS` prints one line of JSON. ROWS is a Parquet file of
the rows to predict, with their target `y`, and `later` for those that are only scored.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import featuretools as ft
import lightgbm
import pandas as pd
from sklearn.metrics import r2_score

#: Its default summaries, and the two that tell how recent the rows are.
SUMMARIES = ["sum", "std", "max", "skew", "min", "mean", "count", "percent_true", "num_unique",
             "mode", "last", "time_since_last"]  # fmt: skip


def journey(data, rows):
    sales, products, homes = (
        pd.read_parquet(data / f"cj_{name}.parquet")
        for name in ("transactions", "products", "demographics")
    )
    sales = sales.astype({"transaction_timestamp": "datetime64[ns]"})
    homes = sales[["household_id"]].drop_duplicates().merge(homes, how="left")
    codes = dict.fromkeys(["store_id", "basket_id"], "Categorical")
    labels = dict.fromkeys(products.columns[1:], "Categorical")
    tables = {
        "parents": (homes, "household_id"),
        "products": (products, "product_id", None, labels),
        "sales": (sales.reset_index(), "index", "transaction_timestamp", codes),
    }
    links = [("parents", "household_id", "sales"), ("products", "product_id", "sales")]
    return tables, links, rows["household_id"], pd.to_datetime(rows["asked"])


def baseball(data, rows):
    def seasons(name):
        table = pd.read_parquet(data / f"lahman_{name}.parquet")
        table["season"] = pd.to_datetime(table["yearID"].astype(str))
        table["club"] = table["teamID"] + table["yearID"].astype(str)
        return table.reset_index()

    kept = ["playerID", "birthYear", "birthCountry", "weight", "height", "bats", "throws", "debut"]
    people = pd.read_parquet(data / "lahman_people.parquet", columns=kept)
    tables = {
        "parents": (people.assign(debut=people["debut"].dt.year), "playerID"),
        "teams": (seasons("teams").drop(columns="index"), "club", "season"),
        **{name: (seasons(name), "index", "season") for name in ("batting", "salaries")},
    }
    links = [
        (parent, key, child)
        for parent, key in (("parents", "playerID"), ("teams", "club"))
        for child in ("batting", "salaries")
    ]
    return tables, links, rows["playerID"], pd.to_datetime(rows["yearID"].astype(str))


def main(task, data, rows):
    started, cpu = time.perf_counter(), time.process_time()
    rows = pd.read_parquet(rows)
    tables, links, parents, cutoffs = {"cj": journey, "lahman": baseball}[task](Path(data), rows)
    asked = pd.DataFrame({"instance_id": parents, "time": cutoffs})
    features, _ = ft.dfs(
        tables,
        [(parent, key, child, key) for parent, key, child in links],
        target_dataframe_name="parents",
        cutoff_time=asked.drop_duplicates(),
        cutoff_time_in_index=True,
        include_cutoff_time=False,
        agg_primitives=SUMMARIES,
        trans_primitives=[] if task == "lahman" else None,  # A season has no month or weekday.
    )
    x = features.reindex(pd.MultiIndex.from_frame(asked)).reset_index(drop=True)
    x = x.join(rows.filter(["yearID", "teamID", "lgID"])).select_dtypes(exclude="datetime")
    x = pd.DataFrame(
        {
            f"x{i}": c.astype(float if pd.api.types.is_numeric_dtype(c) else "category")
            for i, (_, c) in enumerate(x.items())
        }
    )
    # It stops early on the last fifth of the training cut-offs, and is then fitted to them all.
    known, y = ~rows["later"], rows["y"]
    early = known & (cutoffs < cutoffs[known].quantile(0.8))
    options = {"learning_rate": 0.03, "num_leaves": 15, "verbose": -1}
    trial = lightgbm.train(
        options,
        lightgbm.Dataset(x[early], y[early]),
        2000,
        [lightgbm.Dataset(x[known & ~early], y[known & ~early])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    trees = lightgbm.train(options, lightgbm.Dataset(x[known], y[known]), trial.best_iteration)
    score = r2_score(y[~known], trees.predict(x[~known]))
    seconds = {"seconds": time.perf_counter() - started, "CPU seconds": time.process_time() - cpu}
    print(json.dumps({"score": score, "summaries used": x.shape[1], **seconds}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
