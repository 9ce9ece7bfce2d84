"""The default policy beside LightGBM on the best fixed set of columns, on fourteen tables."""

import json
from dataclasses import dataclass
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score, roc_auc_score

from bench.harness import Setting, Table
from bench.policies import NOT_INPUTS, Fit, cube_fit, cube_rows, fitted, physionet_fit, spread
from streamsel import acquire

TEST_ROWS = 5000
#: Forward selection tries this many of the most important columns, with a quick model.
CANDIDATES = 16
QUICK = {"n_estimators": 25, "learning_rate": 0.2, "num_leaves": 15, "min_child_weight": 1}


@dataclass(frozen=True)
class Task:
    name: str
    target: str
    family: str
    n_rows: int
    budgets: tuple[int, ...]
    drop: tuple[str, ...] = ()

    def tables(self, setting: Setting) -> tuple[pa.Table, pa.Table]:
        """Training rows and test rows. Seeds share them, and differ in the fit."""
        made = {"digits": digits, "context": context}.get(self.name)
        table = made() if made else setting.table(self.name).drop_columns(list(self.drop))
        table = table.take(np.random.default_rng(0).permutation(table.num_rows))
        return table[: self.n_rows], table[self.n_rows : self.n_rows + TEST_ROWS]

    def fit(self, setting: Setting, seed: int) -> Fit:
        # Test rows are drawn at random, as independent rows would be.
        options = {"family": self.family, "missing": "result", "independent": True, "seed": seed}
        fit = partial(acquire.fit, self.tables(setting)[0], self.target, **options)
        return fitted(setting, f"{self.name} seed {seed}", fit)

    def score(self, y: np.ndarray, prediction: np.ndarray) -> float:
        if self.family == "multinomial":
            return float(np.mean(np.unique(y)[prediction.argmax(1)] == y))
        return float((roc_auc_score if self.family == "binomial" else r2_score)(y, prediction))


class Cube(Task):
    def tables(self, setting: Setting) -> tuple[pa.Table, pa.Table]:
        train, test = cube_rows(setting, 0.3, 0)
        return train, test[:TEST_ROWS]

    def fit(self, setting: Setting, seed: int) -> Fit:
        return cube_fit(setting, 0.3, seed, "auto", "default")


class PhysioNet(Task):
    def tables(self, setting: Setting) -> tuple[pa.Table, pa.Table]:
        a, b = (setting.table(f"physionet2012_set_{part}") for part in "ab")
        return a.drop_columns(NOT_INPUTS[:-1]), b.drop_columns(NOT_INPUTS[:-1])

    def fit(self, setting: Setting, seed: int) -> Fit:
        return physionet_fit(setting, seed)


DEVELOPED_ON = (
    Task("digits", "y", "multinomial", 1200, (3, 6, 10)),
    Task("spambase", "spam", "binomial", 3000, (3, 5, 10)),
    Task("adult", "income", "binomial", 5000, (2, 3, 6), ("split",)),
    Task("letter", "letter", "multinomial", 6000, (3, 5, 8)),
    Task("california_housing", "median_house_value", "gaussian", 5000, (2, 3, 5)),
    Task("context", "y", "multinomial", 5000, (3, 5, 8)),
    Cube("CUBE-0.3", "y", "multinomial", 10_000, (2, 4, 5)),
    PhysioNet("PhysioNet", NOT_INPUTS[-1], "binomial", 4000, (3, 5, 10)),
    Task("bank_marketing", "y", "binomial", 5000, (2, 3, 6), ("duration",)),
    Task(
        "taiwan_credit_default", "default.payment.next.month", "binomial", 5000, (2, 3, 6), ("ID",)
    ),
    Task("wine_quality", "quality", "gaussian", 4000, (2, 3, 6)),
    Task(
        "bike_sharing_hour",
        "cnt",
        "poisson",
        5000,
        (2, 3, 6),
        ("instant", "dteday", "casual", "registered"),
    ),
)
#: Tables that played no part in choosing the method or its settings.
OUTSIDE = (
    Task("abalone", "rings", "gaussian", 2500, (2, 3, 6)),
    Task("polish_bankruptcy_1year", "bankrupt", "binomial", 3500, (3, 5, 10)),
)


def digits() -> pa.Table:
    x, y = load_digits(return_X_y=True)
    return pa.table({**{f"x{j}": column for j, column in enumerate(x.T)}, "y": y})


def context(n_rows: int = 10_000) -> pa.Table:
    """Five blocks of ten columns. `block` names the one that is a CUBE, and the rest is noise."""
    rng, rows = np.random.default_rng(1), np.arange(n_rows)
    block, y = rng.integers(5, size=n_rows), rng.integers(8, size=n_rows)
    x = rng.normal(0.5, 0.3, (50, n_rows))
    for bit in range(3):
        x[10 * block + y + bit, rows] = rng.normal(y >> bit & 1, 0.1)
    columns = {f"x{j}": column for j, column in enumerate(x)}
    return pa.table({**columns, "block": np.array(list("abcde"))[block], "y": y})


def boosted(task: Task, train: pd.DataFrame, columns: list[str], **options: float):
    options |= {"n_jobs": 1, "verbose": -1, "importance_type": "gain"}
    if task.family in ("binomial", "multinomial"):
        model = lightgbm.LGBMClassifier(**options)
    else:
        model = lightgbm.LGBMRegressor(
            objective={"gaussian": "l2"}.get(task.family, task.family), **options
        )
    return model.fit(train[columns], train[task.target])


def boosted_score(
    task: Task, train: pd.DataFrame, test: pd.DataFrame, columns: list[str], **options: float
) -> float:
    model = boosted(task, train, columns, **options)
    prediction = getattr(model, "predict_proba", model.predict)(test[columns])
    return task.score(
        test[task.target].to_numpy(), prediction[:, 1] if task.family == "binomial" else prediction
    )


def fixed_scores(setting: Setting, task: Task) -> list[float]:
    """At each budget k, the better on the test rows of the k most important columns and the first
    k of forward selection. Then the score of all the columns."""
    saved = setting.out / "acquire-fits" / f"{task.name}-fixed.json"
    if saved.exists():
        return json.loads(saved.read_text())
    frame = pa.concat_tables(task.tables(setting), promote_options="permissive").to_pandas(
        strings_to_categorical=True
    )
    frame[task.target] = np.asarray(frame[task.target])
    frame = frame.rename(columns={n: f"c{j}" for j, n in enumerate(frame) if n != task.target})
    train, test = frame[: task.n_rows], frame[task.n_rows :]
    names = [name for name in frame if name != task.target]
    ranked = [names[j] for j in np.argsort(-boosted(task, train, names).feature_importances_)]
    cut, forward = task.n_rows * 3 // 4, []
    trial = partial(boosted_score, task, train[:cut], train[cut:], **QUICK)
    while len(forward) < max(task.budgets):
        others = (name for name in ranked[:CANDIDATES] if name not in forward)
        forward.append(max(others, key=lambda name: trial([*forward, name])))
    final = partial(boosted_score, task, train, test)
    scores = [max(final(ranked[:k]), final(forward[:k])) for k in task.budgets] + [final(names)]
    if saved.parent.is_dir():
        saved.write_text(json.dumps(scores))
    return scores


def measured(setting: Setting, task: Task, seeds: range) -> list[dict]:
    test, fits = task.tables(setting)[1], [task.fit(setting, seed) for seed in seeds]
    *fixed, everything = fixed_scores(setting, task)
    y, rows = np.asarray(test[task.target]), []
    for budget, baseline in zip(task.budgets, fixed, strict=True):
        results = [fit.policy.run(test, mean_cost=budget) for fit in fits]
        scores = [task.score(y, result.prediction) for result in results]
        rows.append(
            {
                "table": task.name,
                "mean_cost": budget,
                "policy": spread(scores, 3),
                "fixed": round(baseline, 3),
                "gain": round(np.mean(scores) - baseline, 4),
                "spent": spread([result.cost.mean() for result in results], 2),
                "all columns": round(everything, 3),
                "fit, CPU s": round(np.mean([fit.cpu_seconds for fit in fits]), 1),
            }
        )
    return rows


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    groups = {"Developed on": DEVELOPED_ON, "Played no part": OUTSIDE}
    if setting.quick:
        groups = {"Developed on": DEVELOPED_ON[2:3]}
    return [
        Table(title, [row for task in tasks for row in measured(setting, task, seeds)])
        for title, tasks in groups.items()
    ]
