"""Time SwarmSVC and its peers, warm, with their test accuracy. Prints tables, and draws a chart.

python benchmarks/speed.py --data DIRECTORY --liquid-python PYTHON --chart FILE.svg
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from chart import draw_chart
from sets import OTHER_SETS, SETS, SIX_SETS, Split, load_splits, print_header, print_row
from tune_once import EXIT_NOT_INSTALLED
from tuners import TUNERS

JAXSWARM_TUNERS = ("jaxswarm", "score_candidates")
EXIT_TIMED_OUT = 124  # from the timeout command


class Result(NamedTuple):
    seconds: float  # the mean over the splits; NaN after a failure
    accuracies: np.ndarray  # percent, for each split
    peak_megabytes: float
    failure: str = ""
    warm_up_seconds: float = np.nan


type ResultPairs = list[tuple[Result, Result]]  # a tuner's and jaxswarm's, for each set


def make_failed_result(failure: str, seconds: float = np.nan) -> Result:
    return Result(seconds, np.array([np.nan]), np.nan, failure)


def time_tuner(
    tuner: str,
    splits: list[Split],
    python: list[str],
    timeout: float,
    seeds: Sequence[int] = (),
    is_warm: bool = True,
) -> Result:
    """Run ``tuner`` on ``splits`` in a subprocess, after a warm-up. ``timeout`` is for each fit."""
    if tuner == "TorchKM" and splits[0].y_train.max() > 1:
        return make_failed_result("two classes only")
    # jaxswarm compiles for the data's shape. Peers only import modules and start workers.
    X, y = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) % 2
    is_jaxswarm = tuner in JAXSWARM_TUNERS
    warm_up = splits[0] if is_jaxswarm and is_warm else Split(X, X, y, y)
    with tempfile.TemporaryDirectory() as directory:
        paths = [f"{directory}/{index}.npz" for index in range(len(splits) + 1)]
        seeds = [0, *(seeds or [0] * len(splits))]
        for path, split, seed in zip(paths, [warm_up, *splits], seeds, strict=True):
            np.savez(path, **split._asdict(), seed=seed)
        # The timeout command terminates the tuner's worker processes too.
        command = ["timeout", str(timeout * (len(splits) + (is_jaxswarm and is_warm))), *python]
        command += [Path(__file__).with_name("tune_once.py"), tuner, *paths]
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode == EXIT_TIMED_OUT:
        return make_failed_result(f"over {timeout:.0f}", timeout)
    if process.returncode == EXIT_NOT_INSTALLED:
        return make_failed_result("absent")
    if process.returncode:
        return make_failed_result(f"failed ({process.returncode})")
    # Some peers write their own messages to stdout.
    records = [json.loads(line) for line in process.stdout.splitlines() if line.startswith("[")]
    seconds, accuracies, peaks = np.array(records[1:]).T
    return Result(seconds.mean(), accuracies, peaks.max(), warm_up_seconds=records[0][0])


def format_time_ratio(pairs: ResultPairs) -> str:
    return f"{geometric_mean(result.seconds / baseline.seconds for result, baseline in pairs):.2f}"


def format_accuracy_difference(pairs: ResultPairs) -> str:
    """The mean paired difference, with its standard error."""
    by_set = [r.accuracies - baseline.accuracies for r, baseline in pairs if not r.failure]
    variance = sum(values.var(ddof=1) / len(values) for values in by_set if len(values) > 1)
    mean = np.mean([values.mean() for values in by_set] or np.nan)
    return f"{mean:+.2f}" + (f" ± {np.sqrt(variance) / len(by_set):.2f}" if variance else "")


def print_table(
    results: dict[str, dict[str, Result]],
    titles: tuple[str, str],
    format_cell: Callable[[Result], str],
    format_summary: Callable[[ResultPairs], str],
) -> None:
    """``results`` are by tuner, then by set. ``titles`` are of the first and last columns."""
    baseline = results["jaxswarm"]
    print()
    print_header(titles[0], *baseline, titles[1])
    for tuner, by_set in results.items():
        pairs = [(r, baseline[name]) for name, r in by_set.items() if np.isfinite(r.seconds)]
        cells = (result.failure or format_cell(result) for result in by_set.values())
        print_row(tuner, *cells, format_summary(pairs) if pairs else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", required=True)
    parser.add_argument("--sets", nargs="+", choices=[*SETS, *OTHER_SETS], default=list(SIX_SETS))
    parser.add_argument("--against", nargs="*", choices=TUNERS, default=list(TUNERS))
    parser.add_argument("--liquid-python", default=sys.executable, help="liquidSVM's interpreter")
    parser.add_argument("--released", type=Path, help="a checkout of version 0.1.0, to time too")
    parser.add_argument("--timeout", type=float, default=1200, help="seconds for one fit")
    parser.add_argument("--seeds", type=int, default=1, help="of the swarm, on each split")
    parser.add_argument(
        "--first-fit", action="store_true", help="one cold fit of version 0.1.0, for large sets"
    )
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--device", default="")
    arguments = parser.parse_args()
    os.environ["BENCHMARK_DEVICE"] = arguments.device

    tuners = ["jaxswarm", *["0.1.0"] * bool(arguments.released), *arguments.against]
    interpreters = {
        "liquidSVM": [arguments.liquid_python],
        "0.1.0": ["env", f"PYTHONPATH={arguments.released}", sys.executable],
    }
    results: dict[str, dict[str, Result]] = {name: {} for name in tuners}
    for name in arguments.sets:
        splits = list(load_splits(name, arguments.data))
        for tuner, by_set in results.items():
            python = interpreters.get(tuner, [sys.executable])
            key = tuner.replace("0.1.0", "jaxswarm")
            is_warm = not (arguments.first_fit and tuner == "0.1.0")
            seed_count = arguments.seeds if key == "jaxswarm" and is_warm else 1
            seeds = [seed for seed in range(seed_count) for _ in splits]
            result = time_tuner(key, splits * seed_count, python, arguments.timeout, seeds, is_warm)
            if not result.failure:
                by_seed = result.accuracies.reshape(seed_count, -1)
                result = result._replace(accuracies=by_seed.mean(axis=0))
            by_set[name] = result
            cells = f"{result.seconds:.3f} s, {result.accuracies.mean():.2f}%"
            print(name, tuner, result.failure or cells, file=sys.stderr)
    titles = "seconds", "× jaxswarm's"
    print_table(results, titles, lambda r: f"{r.seconds:#.3g}".rstrip("."), format_time_ratio)
    results.pop("score_candidates", None)  # it trains no final model
    titles = "test %", "− jaxswarm's"
    print_table(results, titles, lambda r: f"{r.accuracies.mean():.2f}", format_accuracy_difference)
    peaks = (f"{name} {r.peak_megabytes:,.0f}" for name, r in results["jaxswarm"].items())
    print("\njaxswarm's peak MB:", *peaks)
    if arguments.chart:
        seconds = {
            tuner: {name: result.seconds for name, result in by_set.items() if not result.failure}
            for tuner, by_set in results.items()
        }
        draw_chart(seconds, arguments.chart)


if __name__ == "__main__":
    main()
