"""ray job submit -- python -m ray_jobs.add_languages MODEL CONFIG [key=value ...]"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["add-language", *sys.argv[1:]])
