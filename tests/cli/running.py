"""The command, run in this process on a small table of loans."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamsel.cli import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))

    def numbers(self, column):
        return np.array([float(row[column]) for row in self.rows])


def streamsel(*arguments, status=0):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        ended = main([str(argument) for argument in arguments])
    out.flush()
    ran = Ran(ended, out.buffer.getvalue().decode(), err.getvalue())
    assert ran.status == status, ran.err
    return ran


def refusal(*arguments):
    """The one message of a command that is refused, which prints no result."""
    ran = streamsel(*arguments, status=2)
    assert ran.out == ""
    assert ran.err.count("error: ") == 1
    return ran.err[ran.err.index("error: ") :]


def loans(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    income, debt, noise = rng.normal(size=(3, rows)).round(3)
    region = rng.choice(["north", "south", "west"], rows)
    score = 2 * income - debt + 1.5 * (region == "south")
    return pa.table(
        {
            "id": [f"{number:05d}" for number in range(rows)],
            "income": income,
            "debt": debt,
            "noise": noise,
            "region": region,
            "amount": (score + rng.normal(size=rows)).round(3),
            "late": np.where(score + rng.logistic(size=rows) > 0.5, "late", "paid"),
            "grade": np.array(["a", "b", "c"])[np.digitize(score + rng.normal(size=rows), [-1, 2])],
        }
    )


def aiming_at(target):
    """The flags that model one of the three outcomes without the others."""
    others = ",".join(name for name in ("amount", "late", "grade") if name != target)
    return "--target", target, "--drop", others, "--key", "id", "--no-generate"
