"""`python -m neural_harmonics` is the `harmonics` command."""

import sys

from neural_harmonics.cli import main

if __name__ == "__main__":
    sys.exit(main())
