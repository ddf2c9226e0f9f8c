"""All four layers, on any back end. It takes the options of `fusewright bench e2e`."""

import sys

from fusewright.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", "e2e", "--use-cache", *sys.argv[1:]]))
