"""The README's contest on a built-in stream, as a command from start to plot."""

import json
import subprocess
import sys

from bench.harness import Setting, Table, timed

_SHOWN = (
    "method",
    "score",
    "score_se",
    "columns",
    "decoys",
    "power",
    "fdr",
    "stability",
    "seconds",
)


def run(setting: Setting) -> list[Table]:
    command = [sys.executable, "-m", "streamsel", "bench", "--stream", "independent", "--json"]
    command += ["--plot", str(setting.out / "contest_stream.png")]
    command += ["--repeats", "2" if setting.quick else "3"]
    seconds, printed = timed(lambda: subprocess.check_output(command))
    rows = [{name: row[name] for name in _SHOWN} for row in json.loads(printed)["results"]]
    return [Table(f"The independent stream, in {seconds:.0f} seconds in all", rows)]
