import subprocess
import sys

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
    assert "numba" in modules and not modules & HEAVY
