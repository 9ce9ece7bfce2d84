"""The process of the `streamsel` command, which `python -m streamsel` also starts."""

import gc
import sys

from streamsel.cli import main


def run() -> None:
    status = main()
    # As it exits, Python would search the libraries' objects for garbage: a fifth of a short run.
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
