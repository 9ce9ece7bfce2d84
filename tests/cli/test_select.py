import io
import json
import sys
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.csv
import pytest

import streamsel as ss
from tests.cli.running import aiming_at, loans, refusal, streamsel
from tests.tables import topics

pytestmark = pytest.mark.usefixtures("bank")
AMOUNT = aiming_at("amount")


def selected(*arguments):
    return json.loads(streamsel("select", *arguments, "--json").out)


def names(record):
    return [term["name"] for term in record["terms"]]


def test_it_prints_and_saves_what_the_library_selects(bank):
    ran = streamsel("select", "loans.csv", *AMOUNT, "-o", "m.json", "--report", "m.html")
    model = ss.select("loans.csv", "amount", drop=["late", "grade"], key="id", generate=False)
    assert model.columns == ["income", "debt", "region"]
    assert ran.out == f"{model}\n"
    assert ss.load("m.json").terms == model.terms
    assert "income" in (bank / "m.html").read_text(encoding="utf-8")


def test_each_note_and_warning_is_told_once_on_standard_error(bank):
    rows = [f"{x},5;{2 * x + x % 3}" for x in range(40)]
    (bank / "odd.csv").write_text("\n".join(["x;y", *rows, "1,5;"]))
    ran = streamsel("select", "odd.csv", "-t", "y", "--no-generate")
    lines = ran.err.splitlines()
    assert len(lines) == len(set(lines))
    assert all(line.startswith(("note: ", "warning: ")) for line in lines)
    assert any("decimal" in line for line in lines)
    assert sum("missing" in line and line.startswith("warning") for line in lines) == 1
    assert "note:" not in ran.out


def test_options_reach_the_selection():
    options = ["--alpha", 0.01, "--force", "noise", "--max-terms", 2, "--positive", "late"]
    record = selected("loans.csv", *aiming_at("late"), *options, "--rule", "geometric-0.2")
    assert names(record) == ["noise", "income"]
    assert record["terms"][0]["p_value"] is None
    assert record["classes"] == ["paid", "late"]
    assert (record["trail"]["alpha"], record["trail"]["rule"]) == (0.01, "geometric-0.2")


@pytest.mark.parametrize(("holdout", "rows"), [("0.2", 60), ("20%", 60), ("fresh.csv", 120)])
def test_holdout_is_a_share_or_a_file(holdout, rows):
    held = selected("loans.csv", *AMOUNT, "--holdout", holdout)["holdout"]
    assert held["n_rows"] == rows
    assert held["scores"]["r2"] > 0.7


def test_holding_out_the_training_file_is_warned_of():
    assert (
        "not be held out" in streamsel("select", "loans.csv", *AMOUNT, "--holdout", "loans.csv").err
    )


@pytest.mark.parametrize("piped", [False, True])
def test_a_comma_separates_names_unless_it_is_in_one(bank, monkeypatch, piped):
    table = loans().rename_columns({"debt": "debt, total"})
    table = table.append_column("band, old", pa.array((table["income"].to_numpy() > 0) * 7))
    pyarrow.csv.write_csv(table, "commas.csv")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO((bank / "commas.csv").read_bytes()))
    )
    flags = ["--drop", "debt, total", "--drop", "income, region", "--categorical", "band, old"]
    record = selected("-" if piped else "commas.csv", *AMOUNT, *flags)
    assert names(record) in (["`band, old` = 0"], ["`band, old` = 7"])


def test_reading_flags_override_guesses(bank):
    rows = [f"{x if x else -999}|{3 * x + x % 2}" for x in (n * n % 41 for n in range(40))]
    (bank / "bare.txt").write_text("\n".join(["made on Monday", *rows]))
    flags = ["--delimiter", "|", "--no-header", "--skip-rows", 1, "--missing", -999]
    record = selected("bare.txt", "-t", "x1", "--no-generate", *flags)
    assert record["n_rows"] == 40
    assert record["terms"][0]["coef"] == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        (["--table", "loans"], 300),
        (["--query", "SELECT * FROM loans WHERE rowid <= ?", "--param", "200"], 200),
        (["--query", "SELECT * FROM loans WHERE rowid <= :n", "--param", "n=200"], 200),
        (["--query", "SELECT * FROM loans WHERE id < ?", "--param", "00250"], 250),
        (["--query", "SELECT * FROM loans WHERE region <> ?", "--param", "x=1"], 300),
        (["--query", "SELECT * FROM loans WHERE typeof(?) = 'text'", "--param", "'7'"], 300),
    ],
)
def test_a_database_is_read_by_table_or_by_query(flags, rows):
    record = selected("sqlite:///bank.db", *AMOUNT, *flags)
    assert (record["n_rows"], record["columns"]) == (rows, ["income", "debt", "region"])


def test_resume_carries_a_model_on_over_new_columns():
    streamsel("select", "loans.csv", *AMOUNT, "--drop", "income", "-o", "first.json")
    record = selected("loans.csv", *AMOUNT, "--resume", "first.json")
    assert names(record)[0] == ss.load("first.json").terms[0].name != "income"
    assert "income" in names(record)


def test_a_checkpoint_refuses_another_run():
    streamsel("select", "loans.csv", *AMOUNT, "--checkpoint", "run.json")
    assert "another run" in refusal("select", "fresh.csv", *AMOUNT, "--checkpoint", "run.json")


def test_ctrl_c_prints_and_saves_the_model_so_far(monkeypatch):
    @contextmanager
    def impatient():
        def draw(doing, done, total):
            if doing != "reading":
                raise KeyboardInterrupt

        yield draw

    monkeypatch.setattr("streamsel.cli.select.progress", impatient)
    ran = streamsel("select", "loans.csv", *AMOUNT, "--force", "debt", "-o", "m.json", status=130)
    model = ss.load("m.json")
    assert not model.trail.complete
    assert "debt" in model.columns
    assert ran.out == f"{model}\n"


def test_a_limit_that_the_user_set_is_no_failure():
    assert not selected("loans.csv", *AMOUNT, "--max-terms", 1)["trail"]["complete"]


@pytest.mark.parametrize(
    ("content", "arguments", "said"),
    [
        (None, ["none.csv", "-t", "y"], "Cannot read none.csv"),
        (None, ["loans.csv", "-t", "amont"], "Did you mean 'amount'"),
        ("x,y\n" + "1,2\n3,2\n" * 9, ["t.csv", "-t", "y"], "'y'"),
        ("x,y\n", ["t.csv", "-t", "y"], "no rows"),
        ("", ["t.csv", "-t", "y"], "empty"),
        ("x,y\n1,2\n3,5\n", ["t.csv", "-t", "y"], "rows"),
        (None, ["loans.csv"], "--target"),
        (None, ["loans.csv", *AMOUNT, "--holdout", "none.csv"], "--holdout: Cannot read"),
        (None, ["loans.csv", *AMOUNT, "--table", "loans"], "for a database"),
        (None, ["loans.csv", *AMOUNT, "--report", "out.json"], "Two outputs"),
        (None, ["loans.csv", *AMOUNT, "--report", "./loans.csv"], "also an input"),
        (None, ["none.csv", *AMOUNT, "--report", "none/r.html"], "folder none does not exist"),
        (None, ["sqlite:///bank.db", *AMOUNT], "--query or --table"),
        (None, ["sqlite:///bank.db", *AMOUNT, "--table", "loans", "--sheet", "s"], "--sheet"),
        (None, ["sqlite:///bank.db", *AMOUNT, "--table", "t", "--report", "bank.db"], "an input"),
    ],
)
def test_bad_input_is_one_message_and_leaves_nothing(bank, content, arguments, said):
    if content is not None:
        (bank / "t.csv").write_text(content)
    before = {path: path.read_bytes() for path in bank.iterdir()}
    assert said in refusal("select", *arguments, "-o", "out.json")
    assert {path: path.read_bytes() for path in bank.iterdir()} == before


def test_a_scheduler_gives_the_local_result():
    from distributed import LocalCluster

    options = {"processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", **options) as cluster:
        record = selected("loans.csv", *AMOUNT, "--scheduler", cluster.scheduler_address)
    assert record["terms"] == selected("loans.csv", *AMOUNT)["terms"]
    assert "Cannot reach" in refusal("select", "loans.csv", *AMOUNT, "--scheduler", "odd://x:1")


def test_text_is_pooled_unless_components_are_turned_off():
    pyarrow.csv.write_csv(topics(600, 0), "texts.csv")
    command = ("texts.csv", "--target", "y", "--text", "body")
    assert "words of body" in names(selected(*command))[0]
    assert not any("words of" in name for name in names(selected(*command, "--no-components")))
    reading = "--ngrams", "1", "--characters", "none", "--tokenizer", r"/\w+/"
    selected(*command, *reading, "-o", "read.json")
    term = ss.load("read.json").terms[0].expression
    assert (term.longest, term.characters, term.tokenizer.pattern) == (1, None, r"\w+")
