"""ray job submit -- python -m ray_jobs.extend MODEL CONFIG [key=value ...]"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["extend", *sys.argv[1:]])
