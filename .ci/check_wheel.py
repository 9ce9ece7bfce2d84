"""Build the wheel, check that it holds every source file, and use it away from the checkout."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
USE = """
import sys
sys.path.insert(0, sys.argv[1])
import streamsel as ss
import streamsel.connectors.opening as opening
assert opening.__file__.startswith(sys.argv[1]), opening.__file__
model = ss.select({"x": [1, 2, 3, 4, 5, 7]}, [0.5, 0.1, 0.4, 0.2, 0.7, 0.3], generate=False)
model.report("report.html")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Building from a copy keeps the leftovers of an earlier build out of the wheel.
        copy, unpacked = Path(folder, "source"), Path(folder, "unpacked")
        junk = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
        shutil.copytree(ROOT, copy, symlinks=True, ignore=junk)
        build = [sys.executable, "-m", "build", "--wheel", "--outdir", folder, copy]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
            wheel.extractall(unpacked)
        files = [*(copy / "streamsel").rglob("*"), *(copy / "streamsel/connectors").rglob("*")]
        wanted = {file.relative_to(copy).as_posix() for file in files if file.is_file()}
        if packed != wanted:
            sys.exit(f"The wheel and the source differ in {sorted(packed ^ wanted)}.")
        subprocess.run([sys.executable, "-c", USE, unpacked], check=True, cwd=folder)
    print(f"The wheel holds all {len(wanted)} source files, and runs.")


if __name__ == "__main__":
    main()
