import json

import pyarrow as pa
import pyarrow.csv

from tests.cli.running import loans, refusal, streamsel


def test_drift_has_an_exit_status_of_its_own(bank):
    assert "(prediction)" in streamsel("drift", "amount.json", "fresh.csv").out
    table = loans(120, seed=1)
    emptied = table.set_column(table.column_names.index("income"), "income", pa.nulls(120))
    pyarrow.csv.write_csv(emptied, "emptied.csv")
    assert "missing in 100%" in streamsel("drift", "amount.json", "emptied.csv", status=3).out
    found = json.loads(streamsel("drift", "amount.json", "emptied.csv", "--json", status=3).out)
    assert found["drifted"]
    assert {row["column"] for row in found["columns"] if row["missing"]} == {"income"}
    command = ("predict", "amount.json", "emptied.csv")
    assert "'income' is missing in all" in streamsel(*command, status=2).err
    assert streamsel(*command, "--as-is", "income").err.count("rows differ") == 1
    assert "absent.csv" in refusal("drift", "amount.json", "absent.csv")


def test_show_does_not_call_training_rows_held_out(bank):
    assert "On 120 held-out rows" in streamsel("show", "amount.json", "--data", "fresh.csv").out
    assert "On 300 training rows" in streamsel("show", "amount.json", "--data", "loans.csv").out
    streamsel("show", "late.json", "--data", "fresh.csv", "--html", "r.html", "--by", "region")
    assert "Scores by <bdi>region" in (bank / "r.html").read_text(encoding="utf-8")
    assert "--by goes with" in refusal("show", "late.json", "--by", "region")
