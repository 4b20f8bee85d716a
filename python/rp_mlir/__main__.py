"""`python -m rp_mlir` is the command `rp`."""

import sys

from ._command import main

if __name__ == "__main__":
    sys.exit(main())
