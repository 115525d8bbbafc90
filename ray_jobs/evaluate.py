"""ray job submit -- python -m ray_jobs.evaluate MODEL --config CONFIG"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
