import numpy as np
import pyarrow as pa

from streamsel.data.frame import Frame
from streamsel.data.row_keys import row_keys


def test_a_key_counts_the_rows_that_sort_before():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 4, (3, 200))
    columns = {"b": np.where(b == 3, np.nan, 1e-9 * b), "a": a, "c": c.astype(str)}
    frame, whole = Frame({name: pa.array(v) for name, v in columns.items()}), 16 * a + 4 * b + c
    assert (
        row_keys(frame, ["c", "b", "a"]).tolist() == (whole < whole[:, None]).sum(axis=1).tolist()
    )
