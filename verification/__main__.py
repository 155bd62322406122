"""``python -m verification`` is ``heattheory verify``."""

import sys

from heattheory.cli import main

if __name__ == "__main__":
    main(["verify", *sys.argv[1:]])
