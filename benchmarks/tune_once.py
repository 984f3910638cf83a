"""Load, tune and score the test rows, as a user's script would. Prints JSON for each split.

python benchmarks/tune_once.py TUNER SPLIT.npz [SPLIT.npz ...]
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from tuners import TUNERS, adapt_swarm_search

EXIT_NOT_INSTALLED = 3


def read_peak_megabytes() -> float:
    """This process's peak resident memory. getrusage would include its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


if __name__ == "__main__":
    for path in sys.argv[2:]:
        split = dict(np.load(path))
        try:
            tuner = TUNERS[sys.argv[1]]()
            if sys.argv[1] == "jaxswarm":
                tuner = adapt_swarm_search(tuner, split["y_train"], int(split.get("seed", 0)))
            start_time = time.perf_counter()
            tuner.fit(split["X_train"], split["y_train"])
        except ModuleNotFoundError:
            sys.exit(EXIT_NOT_INSTALLED)
        seconds = time.perf_counter() - start_time
        accuracy = 100 * tuner.score(split["X_test"], split["y_test"])
        print(json.dumps([seconds, accuracy, read_peak_megabytes()]), flush=True)
