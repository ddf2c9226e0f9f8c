"""One layer of nGPT, on any back end. It takes the options of `fusewright bench e2e`."""

import sys

from fusewright.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", "e2e", "--only", "ngpt", "--use-cache", *sys.argv[1:]]))
