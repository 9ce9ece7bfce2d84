import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamsel as ss
from streamsel.model.origin import origin_of


def test_a_model_says_what_made_it_without_its_folder_or_its_arrays(tmp_path):
    x, other = np.random.default_rng(0).normal(size=(2, 100))
    pq.write_table(pa.table({"x": x, "id": other, "y": x + other}), tmp_path / "rows.parquet")
    options = {"alpha": np.float64(0.1), "weights": np.exp(x), "force": ["x"], "generate": False}
    model = ss.select(tmp_path / "rows.parquet", "y", drop="id", seed=3, **options)
    origin = model.refit(tmp_path / "rows.parquet", weights=np.exp(x)).origin
    assert (origin.version, origin.source) == (ss.__version__, "rows.parquet")
    assert (origin.seed, origin.dropped) == (3, ("id",))
    written = {"alpha": "0.1", "weights": "an array", "force": "['x']", "generate": "False"}
    assert origin.options == written


def test_an_address_is_not_kept():
    address = "postgresql://ann:secret@db.example/loans"
    origin = origin_of("1", {"data": address, "holdout": address, "seed": 0}, {"holdout": None}, ())
    assert origin.source == origin.options["holdout"] == "a postgresql address"
