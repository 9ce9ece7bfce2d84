"""Score and time beside autofeat, on the five tasks that it can finish.

autofeat needs an older scikit-learn, so it runs in the interpreter named by AUTOFEAT_PYTHON.
"""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench.harness import Setting, Skipped, Table, timed
from bench.tasks import SUITE
from streamsel.compare.scoring import Scorer

_FIT = """
import sys, time, warnings, numpy as np
warnings.simplefilter("ignore")
from autofeat import AutoFeatRegressor
np.random.seed(0)
data = np.load(sys.argv[1])
start = time.perf_counter()
model = AutoFeatRegressor().fit(data["x_train"], data["y_train"])
seconds = time.perf_counter() - start
try:
    predicted = model.predict(data["x_test"])
except ValueError:  # Its terms can be infinite on new rows.
    predicted = np.full(len(data["x_test"]), np.nan)
np.savez(sys.argv[1], seconds=seconds, predicted=predicted)
"""


def run(setting: Setting) -> list[Table]:
    if not (python := os.environ.get("AUTOFEAT_PYTHON")):
        raise Skipped("needs AUTOFEAT_PYTHON, an interpreter that has autofeat")
    SUITE[0].select(SUITE[0].tables(setting, 0)[0])  # Load the compiled kernels.
    rows = []
    for task in SUITE[: 1 if setting.quick else 5]:
        train, test = task.tables(setting, 0)
        x_train, y_train, x_test, y_test = task.arrays(train, test)
        seconds, model = timed(partial(task.select, train))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data.npz")
            np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test)
            subprocess.run([python, "-c", _FIT, path], check=True, capture_output=True, cwd=folder)
            with np.load(path) as theirs:
                rows.append(
                    {
                        "task": task.name,
                        "streamsel R²": Scorer(task.family)(y_test, model.predict(test)),
                        "autofeat R²": Scorer(task.family)(y_test, theirs["predicted"]),
                        "streamsel seconds": seconds,
                        "autofeat seconds": float(theirs["seconds"]),
                        "times faster": float(theirs["seconds"]) / seconds,
                    }
                )
    return [Table("Beside autofeat, split 0", rows, ("task", "times faster"))]
