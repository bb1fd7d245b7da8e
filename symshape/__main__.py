"""`python -m symshape` is the `symshape` command."""

import sys

from symshape.cli.program import main

if __name__ == "__main__":
    sys.exit(main())
