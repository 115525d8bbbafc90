"""ray job submit -- python -m ray_jobs.train CONFIG [key=value ...]"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
