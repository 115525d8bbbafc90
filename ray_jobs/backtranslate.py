"""ray job submit -- python -m ray_jobs.backtranslate MODEL LANG=FILE ... --out DIR"""

import sys

from m2scale.cli import main

if __name__ == "__main__":
    main(["backtranslate", *sys.argv[1:]])
