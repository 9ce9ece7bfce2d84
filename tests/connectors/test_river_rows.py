"""River's rows mean what a file's cells do."""

import datetime as dt
import math

import numpy as np
import pytest

from streamsel.river import OnlineRegressor
from streamsel.river.rows import Row, row_of


def test_texts_are_typed():
    cells = [
        "1.5",
        "$1,200.50",
        "true",
        "007",
        " Oslo",
        "NA",
        "1970-01-02",
        "02.01.1970",
        "1/2/2024",
    ]
    row = row_of({**dict(enumerate(cells)), "at": dt.datetime.fromisoformat("1970-01-01T09:00+09")})
    numbers, labels = {0: 1.5, 1: 1200.5, 2: 1}, {3: "007", 4: "Oslo", 8: "1/2/2024"}
    times = {6: 86_400, 7: 86_400, "at": 9 * 3600}
    others = {(k, "category"): v for k, v in labels.items()}
    assert row == Row(numbers | {5: math.nan}, others | {(k, "time"): v for k, v in times.items()})


def test_none_is_missing_and_not_zero():
    rng, learner = np.random.default_rng(0), OnlineRegressor()
    for row, x in enumerate(rng.normal(37, 0.7, 600).tolist()):
        rare = {"rare": None if row % 20 else 1.0, "town": "Ely" if row % 7 else None}
        learner.learn_one({"temp": x if row % 10 else None, **rare}, 2 * (x - 37) + rng.normal())
    assert learner.predict_one({"temp": None}) == pytest.approx(0, abs=0.5)
    assert learner.predict_one({"temp": 38}) == pytest.approx(2, abs=0.5)
