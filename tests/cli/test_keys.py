import csv

import numpy as np
import pytest

from streamsel.cli import main


@pytest.mark.parametrize("spelling", ["1.{}0", "{}E2"])
@pytest.mark.parametrize("command", ["predict", "transform"])
def test_a_key_comes_back_as_it_was_written(tmp_path, monkeypatch, spelling, command):
    monkeypatch.chdir(tmp_path)
    keys, (x, noise) = map(spelling.format, range(1, 61)), np.random.default_rng(0).random((2, 60))
    rows = [["id", "x", "y"], *zip(keys, x, 5 * x + noise, strict=True)]
    (tmp_path / "t.csv").write_text("".join(f"{a},{b},{c}\n" for a, b, c in rows))
    assert main(["select", "t.csv", "-t", "y", "--key", "id", "--no-generate", "-o", "m.json"]) == 0
    assert main([command, "m.json", "t.csv", "-o", "out.csv"]) == 0
    written = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row[0] for row in written] == [row[0] for row in rows]
