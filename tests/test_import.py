import subprocess
import sys
from pathlib import Path

HEAVY = {"torch", "sklearn", "river", "statsmodels", "matplotlib", "duckdb", "dask"}


def loaded_by(code):
    script = f"import sys; import streamsel as ss; {code}; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(ran.stdout.split())


def test_importing_loads_no_library():
    assert not loaded_by("pass") & {*HEAVY, "numpy", "numba", "pyarrow", "scipy"}


def test_selecting_loads_no_optional_library():
    modules = loaded_by(
        "import numpy as np; X = np.random.default_rng(0).normal(size=(99, 3)); "
        "ss.select(X, X[:, 0] + np.sin(np.arange(99))).predict(X)"
    )
    assert "numba" in modules and not modules & {*HEAVY, "scipy.stats"}


def test_scoring_loads_no_compiler():
    fixtures = Path(__file__).parent / "fixtures"
    model, rows = (str(fixtures / name) for name in ("model-v1.json", "model-v1-rows.csv"))
    assert "numba" not in loaded_by(f"ss.load({model!r}).predict({rows!r})")
