"""Time whole processes, including imports and compilation, against a GridSearchCV script.

python benchmarks/processes.py --data DIRECTORY        # after `jaxswarm precompile`
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sets import SIX_SETS, Split, load_splits, print_header, print_row


def time_process(*arguments: object, **environment: str) -> float:
    start_time = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


def time_tuners(split: Split, device: str) -> list[float]:
    """Seconds for the grid script, our script with an empty and a filled cache, and the command."""
    script = Path(__file__).with_name("tune_once.py")
    with tempfile.TemporaryDirectory() as directory:
        split_path, csv_path = f"{directory}/split.npz", f"{directory}/train.csv"
        np.savez(split_path, **split._asdict())
        header = ",".join([*(f"x{i}" for i in range(split.X_train.shape[1])), "class"])
        rows = np.column_stack([split.X_train, split.y_train])
        np.savetxt(csv_path, rows, "%.17g", ",", header=header, comments="")
        time_script = partial(time_process, script, BENCHMARK_DEVICE=device)
        options = "--task", "classification", "--device", device or "auto"
        return [
            time_script("grid", split_path),
            time_script("jaxswarm", split_path, JAXSWARM_CACHE_DIR=directory),
            time_script("jaxswarm", split_path),
            time_process("-m", "jaxswarm", "tune", csv_path, *options),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", required=True)
    parser.add_argument("--sets", nargs="+", choices=SIX_SETS, default=list(SIX_SETS))
    parser.add_argument("--device", default="")
    arguments = parser.parse_args()
    columns = "empty cache, s", "ratio", "filled cache, s", "ratio", "command, s", "ratio"
    print_header("set", "grid script, s", *columns)
    ratios = []
    for name in arguments.sets:
        grid, *ours = time_tuners(next(load_splits(name, arguments.data)), arguments.device)
        ratios.append([grid / seconds for seconds in ours])
        cells = (f"{x:.1f}" for seconds in ours for x in (seconds, grid / seconds))
        print_row(name, f"{grid:.1f}", *cells)
    means = (f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True))
    print_row("geometric mean", "", *(cell for mean in means for cell in ("", mean)))


if __name__ == "__main__":
    main()
