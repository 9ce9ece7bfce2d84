"""The command line from a new process: its help, and a small CSV with and without compiled code."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench.harness import Setting, Table, timed
from bench.simulated import planted

_IMPORTS = "import numpy, pyarrow, scipy.special"


def run(setting: Setting) -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        data, path = planted(1000, 20), Path(folder, "small.csv")
        header = ",".join(["y", *(f"x{j}" for j in range(20))])
        np.savetxt(path, np.c_[data.y, data.X], "%.5g", ",", header=header, comments="")
        environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.

        def python(*arguments: str | Path) -> None:
            line = [sys.executable, *arguments]
            subprocess.run(line, check=True, capture_output=True, env=environment)

        command = partial(python, "-m", "streamsel")
        select = partial(command, "select", path, "--target", "y")
        seconds = {
            "streamsel select, first ever (compiles the kernels)": timed(select)[0],
            "streamsel select, 1,000 × 20 CSV": timed(select, 1 if setting.quick else 5)[0],
            "streamsel --help": timed(partial(command, "--help"), 9)[0],
            _IMPORTS: timed(partial(python, "-c", _IMPORTS), 5)[0],
        }
    return [Table("Start-up", [{"command": k, "seconds": v} for k, v in seconds.items()])]
