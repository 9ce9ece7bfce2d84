import shutil
import sqlite3
from contextlib import chdir, closing

import pyarrow.csv
import pytest

from tests.cli.running import aiming_at, loans, streamsel


@pytest.fixture(scope="session")
def _prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    with chdir(folder):
        pyarrow.csv.write_csv(table := loans(), "loans.csv")
        pyarrow.csv.write_csv(loans(120, seed=1), "fresh.csv")
        with closing(sqlite3.connect("bank.db")) as bank, bank:
            bank.execute(f"CREATE TABLE loans ({', '.join(table.column_names)})")
            rows = [tuple(row.values()) for row in table.to_pylist()]
            bank.executemany("INSERT INTO loans VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        for target in ("amount", "late", "grade"):
            streamsel("select", "loans.csv", *aiming_at(target), "-o", f"{target}.json")
    return folder


@pytest.fixture
def bank(_prepared, tmp_path, monkeypatch):
    """A working folder with loans.csv, fresh.csv, bank.db and a model of each outcome."""
    shutil.copytree(_prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
