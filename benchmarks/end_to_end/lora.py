"""One layer of LLaMA with LoRA, on any back end. It takes the options of `fusewright bench e2e`."""

import sys

from fusewright.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", "e2e", "--only", "lora", "--use-cache", *sys.argv[1:]]))
