import numpy as np
import pytest

from streamsel.kernels.outer import WIDTH, outer_sums


@pytest.mark.parametrize(("m", "n", "classes"), [(1, 1, 1), (3, 1500, 1), (WIDTH, 2048, 3)])
def test_the_sums_are_those_of_matrix_products(m, n, classes):
    rng = np.random.default_rng(0)
    columns, inner = rng.normal(5, size=(n, m)).T, rng.normal(size=(4, n))
    r, w, centres = rng.normal(size=(classes, n)), rng.random((classes, n)), rng.normal(size=m)
    z = columns - centres[:, None]
    products = np.einsum("cn,mn,pn->cmp", w, z, inner)
    expected = columns.min(axis=1), columns.max(axis=1), r @ z.T, w @ (z * z).T, products
    for found, wanted in zip(
        outer_sums(list(columns), centres, inner, r, w), expected, strict=True
    ):
        assert found == pytest.approx(wanted)
