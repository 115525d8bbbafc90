"""ray job submit -- python -m ray_jobs.prepare CONFIG [key=value ...]"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["prepare", *sys.argv[1:]])
