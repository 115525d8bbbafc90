"""ray job submit -- python -m ray_jobs.sweep SWEEP_FILE"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
