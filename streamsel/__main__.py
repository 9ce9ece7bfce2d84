"""`python -m streamsel` is the `streamsel` command."""

import sys

from streamsel.cli import main

if __name__ == "__main__":
    sys.exit(main())
