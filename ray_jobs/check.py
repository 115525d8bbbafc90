"""ray job submit -- python -m ray_jobs.check [CONFIG] [key=value ...]"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["check", *sys.argv[1:]])
