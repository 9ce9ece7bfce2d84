import numpy as np
import pytest

from streamsel.kernels.products import products


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("width", "first", "n_rows"), [(1, 0, 1), (7, 0, 1025), (14, 5, 3000)])
def test_products_are_those_of_numpy(dtype, width, first, n_rows):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(width, n_rows + 3)).astype(dtype)[:, 3:]
    weights = 1e200 * rng.random(n_rows)
    expected = (columns[first:] * (weights / 1e200)) @ columns.T
    for given in (columns, np.asfortranarray(columns)):
        found = products(given, weights, first) / 1e200
        assert found == pytest.approx(expected, abs=1e3 * float(np.finfo(dtype).eps) * n_rows**0.5)
