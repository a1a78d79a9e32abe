"""`python -m neural_harmonics` is the `harmonics` command."""

import sys

from neural_harmonics.cli import program

if __name__ == "__main__":
    sys.exit(program())
