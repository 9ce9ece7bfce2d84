"""Features found in related tables, scored on later cut-offs beside featuretools and LightGBM.

featuretools runs in the Python named by PEER_PYTHON, and is left out without it.
"""

import json
import os
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import streamsel as ss
from bench.harness import Setting, Table
from streamsel import connectors

SALARIES = """
SELECT row_number() OVER (ORDER BY yearID, playerID, teamID) AS id,
       playerID, teamID, lgID, yearID, ln(salary) AS y
FROM lahman_salaries WHERE salary > 0
"""
SPENDING = """
SELECT household_id * 100 + month(asked) AS id, household_id, asked,
       round(coalesce(sum(spent) FILTER (day >= asked AND day < asked + 28), 0), 2) AS y
FROM (SELECT household_id, transaction_timestamp::DATE AS day, sum(sales_value) AS spent
      FROM cj_transactions GROUP BY ALL),
     (SELECT make_date(2017, range::INT, 1) AS asked FROM range(3, 13))
GROUP BY ALL HAVING min(day) < asked
"""
LOANS = """
SELECT loan_id AS id, account_id, date, amount, duration, payments, "default" AS y FROM berka_loan
"""
_AFTERWARDS = [
    "finalGame",
    *(f"death{p}" for p in ("Year", "Month", "Day", "Country", "State", "City")),
]


@dataclass(frozen=True)
class Task:
    """`later` is the condition for the rows that are only scored."""

    table: str
    query: str
    later: str
    options: dict[str, Any]
    #: The subfolder of the data that holds its tables, and the score to report.
    folder: str = ""
    score: str = "r2"

    def rows(self, later: bool) -> str:
        return f"SELECT * FROM ({self.query}) WHERE {'' if later else 'NOT '}({self.later})"


TASKS = {
    "lahman": Task(
        "lahman_salaries", SALARIES, "yearID > 2011",
        {
            "cutoff": "yearID",
            "times": {f"lahman_{t}": "yearID" for t in ("salaries", "batting", "teams")},
            "static": ["lahman_people"],
            "links": [
                "lahman_salaries.playerID = lahman_people.playerID",
                "lahman_batting.playerID = lahman_people.playerID",
                "lahman_batting.(yearID, teamID) = lahman_teams.(yearID, teamID)",
            ],
            "ignore": [f"lahman_people.{column}" for column in _AFTERWARDS],
        },
    ),
    "cj": Task(
        "panel", SPENDING, "asked >= DATE '2017-10-01'",
        {
            "cutoff": "asked",
            "times": {"cj_transactions": "transaction_timestamp"},
            "static": ["cj_demographics", "cj_products"],
            "links": [
                "panel.household_id = cj_demographics.household_id",
                "cj_transactions.household_id = cj_demographics.household_id",
                "cj_transactions.product_id = cj_products.product_id",
            ],
        },
    ),
    "berka": Task(
        "berka_loan", LOANS, "date >= DATE '1998-01-01'",
        {
            "cutoff": "date",
            "times": {"berka_trans": "date", "berka_account": "date", "berka_card": "issued"},
            "static": ["berka_disp", "berka_client", "berka_district"],
            "links": [
                "berka_loan.account_id = berka_account.account_id",
                "berka_trans.account_id = berka_account.account_id",
                "berka_disp.account_id = berka_account.account_id",
                "berka_disp.client_id = berka_client.client_id",
                "berka_card.disp_id = berka_disp.disp_id",
                "berka_account.district_id = berka_district.district_id",
            ],
        },
        score="auc",
    ),
}  # fmt: skip
_RACING = {"dnf": "auc", "top3": "auc", "position": "mae"}
_DATED = ["races", "results", "qualifying", "standings"]
_DATED += ["constructor_results", "constructor_standings"]
for _name, _score in _RACING.items():
    # As the error of a first attempt proposes them. The links are found.
    _options = {
        "cutoff": "asked",
        "times": {"drivers": "dob", **dict.fromkeys(_DATED, "date")},
        "static": ["circuits", "constructors"],
        "ignore": [other for other in _RACING if other != _name],
    }
    TASKS[_name] = Task(_name, f'FROM "{_name}"', "year(asked) >= 2010", _options, "f1", _score)


def summaries_used(model: ss.Model) -> int:
    origins = (column.origin for column in model.schema.only(model.columns).columns)
    return sum("function" in origin.get("recipe", ()) for origin in origins)


def ours(task: Task, folder: Path) -> tuple[ss.Model, dict[str, Any]]:
    """Timed from the files to the score on the later rows."""
    started, cpu = time.perf_counter(), time.process_time()
    folder /= task.folder
    source = connectors.related(folder, task.table, "id", query=task.rows(False), **task.options)
    model = ss.select(source, "y", smooth=True)
    scores = model.evaluate(connectors.sql(folder, task.rows(True), "id"))
    return model, {
        "score": scores[task.score],
        "summaries used": summaries_used(model),
        "seconds": time.perf_counter() - started,
        "CPU seconds": time.process_time() - cpu,
        "summaries tried": len(source.summaries),
    }


def theirs(name: str, folder: Path, python: str) -> dict[str, Any]:
    task = TASKS[name]
    rows = connectors.sql(folder, f"SELECT *, {task.later} AS later FROM ({task.query})", "id")
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(rows.read(rows.names), path := Path(scratch) / "rows.parquet")
        command = [python, Path(__file__).parents[1] / "featuretools_peer.py", name, folder, path]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return dict(json.loads(printed.splitlines()[-1]))


def run(setting: Setting) -> list[Table]:
    folder, python = setting.path("berka_loan.parquet").parent, os.getenv("PEER_PYTHON")
    scores, gaps = [], []
    for name in ["berka"] if setting.quick else TASKS:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ss.StreamselWarning)
            model, figures = ours(TASKS[name], folder)
            gaps.append({"task": name, "largest gap": model.check_sql(folder / TASKS[name].folder)})
        scores.append({"task": name, "of": TASKS[name].score, "method": "streamsel", **figures})
        if python and name in ("lahman", "cj"):
            peer = {**theirs(name, folder, python), "summaries tried": None}
            scores.append({"task": name, "method": "featuretools and LightGBM", **peer})
    return [
        Table("Scores on later cut-offs", scores),
        Table("The exported query against predict", gaps),
    ]
