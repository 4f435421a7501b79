"""`python -m probgram` is the `probgram` command."""

import sys

from probgram.cli import main

if __name__ == "__main__":
    sys.exit(main())
