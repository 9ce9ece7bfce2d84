"""2,000 rows × 50,000 columns with 20 signals, for a numeric and for a binary target."""

import numpy as np

from bench.harness import Setting, Table
from bench.race import adelie_lasso, bare, ours, race, support, universal_penalty
from bench.simulated import planted


def run(setting: Setting) -> list[Table]:
    columns = 5000 if setting.quick else 50_000
    return [_numeric(columns), _binary(columns)]


def _numeric(columns: int) -> Table:
    from abess.linear import LinearRegression
    from skglm import Lasso
    from sklearn.linear_model import OrthogonalMatchingPursuit

    data = planted(2000, columns)
    X, y = data.X, data.y
    methods = {
        "streamsel": ours(X, y, generate=False),
        "streamsel, row-major": ours(np.ascontiguousarray(X), y, generate=False),
        "streamsel, float32": ours(X.astype(np.float32), y, generate=False),
        "streamsel, one pass": ours(X, y, generate=False, rule="universal-20"),
        "one read, y @ X": bare(lambda: y @ X),
        **adelie_lasso(data),
        "skglm lasso, told λ": support(Lasso(universal_penalty(data)), data),
        "scikit-learn OMP, told k": support(OrthogonalMatchingPursuit(n_nonzero_coefs=20), data),
        "abess, sizes 0–40": support(LinearRegression(path_type="gs", s_min=0, s_max=40), data),
    }
    return race(f"Wide: 2,000 × {columns:,}", data, methods)


def _binary(columns: int) -> Table:
    from skglm import SparseLogisticRegression
    from sklearn.linear_model import LogisticRegression

    data = planted(2000, columns, binary=True)
    penalty = universal_penalty(data) * data.y.std()
    liblinear = LogisticRegression(l1_ratio=1.0, solver="liblinear", C=1 / (2000 * penalty))
    methods = {
        "streamsel": ours(data.X, data.y, generate=False),
        "one read, y @ X": bare(lambda: data.y @ data.X),
        "skglm L1 logistic, told λ": support(SparseLogisticRegression(penalty), data),
        "liblinear, told λ": support(liblinear, data),
    }
    return race(f"Wide with a binary target: 2,000 × {columns:,}", data, methods)
