"""`python -m gtnly`."""

import sys

from gtnly.cli import main

if __name__ == "__main__":
    sys.exit(main())
