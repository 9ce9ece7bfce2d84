"""Small seeded tables that several test files share."""

import numpy as np
import pyarrow as pa
from scipy.special import expit


def linear(rows=400, columns=30, seed=0):
    """Normal columns, of which 3, 11 and 20 matter."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    return X, 1 + X[:, 3] - 0.8 * X[:, 11] + 0.6 * X[:, 20] + rng.standard_normal(rows)


def mixed(rows=1200, family="gaussian", seed=0):
    """Numbers with nulls, a category and a time, and a target `y` with a log and a product."""
    rng = np.random.default_rng(seed)
    income, age = np.exp(rng.normal(3, 1, rows)), rng.uniform(18, 80, rows)
    city = rng.choice(["Oslo", "Lima", "Pune", "Graz"], rows)
    dose, gone = rng.standard_normal(rows), rng.random(rows) < 0.15
    seconds = rng.integers(1_600_000_000, 1_700_000_000, rows)
    eta = np.log(income) - 3 + 1.5 * (city == "Lima") + 1.5 * gone
    eta += 0.06 * np.maximum(age - 50, 0) * (1 + (city == "Lima")) + np.sin(
        seconds / 86400 * 2 * np.pi
    )
    y = {
        "gaussian": lambda: eta + 0.5 * rng.standard_normal(rows),
        "binomial": lambda: np.where(rng.random(rows) < expit(eta - 1), "yes", "no"),
        "poisson": lambda: rng.poisson(np.exp(eta / 3)),
        "multinomial": lambda: np.array(list("abc"))[
            (np.outer(eta - 1, [-1, 0, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
        ],
    }[family]()
    return pa.table(
        {
            "income": income,
            "age": age,
            "city": city,
            "dose": pa.array(dose, mask=gone),
            "seen": pa.array(seconds, pa.timestamp("s")),
            "noise": rng.standard_normal(rows),
            "y": y,
        }
    )


def names(model):
    return [term.name for term in model.terms]


def replaced(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def topics(rows, seed):
    """Each class leans to its own half of 300 words, none of which says much alone."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    halves = (rng.random((rows, 30)) < np.where(y, 0.72, 0.28)[:, None]).astype(int)
    numbers = rng.integers(150, size=(rows, 30))
    sides = np.array(["down", "up"])[halves]
    texts = [" ".join(map("{:>4}{}".format, *pair)) for pair in zip(sides, numbers, strict=True)]
    return pa.table({"body": texts, "y": y})
