"""Time reading a file, loading a model and predicting, against the parsers and scikit-learn.

python benchmarks/files.py
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import Timer

import numpy as np
import pandas as pd
from interfaces import measure_median_seconds
from scipy.io import arff
from sets import print_header, print_row
from sklearn import compose, datasets, impute, pipeline, preprocessing, svm

from jaxswarm import SwarmSVC, load
from jaxswarm.readers.training import read_training_table

TRAINING_ROWS = 5000
NUMERIC_COLUMNS, TEXT_COLUMNS = [f"x{i}" for i in range(10)], ["site", "batch"]
PEER_SCRIPT = """
import pickle, sys, pandas as pd
model, rows = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2])
pd.DataFrame({"prediction": model.predict(rows)}).to_csv(sys.argv[3], index=False)
"""
# A child's peak memory starts at its parent's size, so a small process starts each command.
PEAK_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def make_table(n_rows: int, seed: int) -> pd.DataFrame:
    """Ten measurements of which 1% are missing, two text columns and two classes."""
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(n_rows, len(NUMERIC_COLUMNS))).round(5)
    signal = numbers[:, 0] * numbers[:, 1] + numbers[:, 2] + 0.3 * generator.normal(size=n_rows)
    numbers[generator.random(numbers.shape) < 0.01] = np.nan
    return pd.DataFrame(numbers, columns=NUMERIC_COLUMNS).assign(
        site=generator.choice(["north", "south", "east"], n_rows),
        batch=generator.choice(list("ABCDEFGH"), n_rows),
        label=np.where(signal > 0, "yes", "no"),
    )


def write_arff(table: pd.DataFrame, path: Path) -> None:
    types = dict.fromkeys(NUMERIC_COLUMNS, "numeric")
    types |= {name: "{" + ",".join(table[name].unique()) + "}" for name in (*TEXT_COLUMNS, "label")}
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in types.items())
    rows = table.to_csv(header=False, index=False, na_rep="?")
    path.write_text(f"@relation rows\n{header}@data\n{rows}")


def write_libsvm(table: pd.DataFrame, path: Path) -> None:
    datasets.dump_svmlight_file(
        table[NUMERIC_COLUMNS].fillna(0), table["label"] == "yes", str(path)
    )


Format = tuple[Callable[[pd.DataFrame, Path], object], str, Callable[[Path], object]]
FORMATS: dict[str, Format] = {
    "csv": (partial(pd.DataFrame.to_csv, index=False), "pandas", pd.read_csv),
    "csv.gz": (partial(pd.DataFrame.to_csv, index=False), "pandas", pd.read_csv),
    "parquet": (pd.DataFrame.to_parquet, "pandas with pyarrow", pd.read_parquet),
    "xlsx": (
        lambda table, path: table.to_excel(path, index=False),
        "pandas with calamine",
        partial(pd.read_excel, engine="calamine"),
    ),
    "arff": (write_arff, "SciPy", arff.loadarff),
    "libsvm": (write_libsvm, "scikit-learn", datasets.load_svmlight_file),
}


def print_comparison(labels: list[str], peer_time: float, own_time: float, *extra: str) -> None:
    times = (f"{1000 * t:,.{1 if t < 0.1 else 0}f}" for t in (peer_time, own_time))
    print_row(*labels, *times, f"{own_time / peer_time:.2f}", *extra)


def time_reading(directory: Path, tables: list[pd.DataFrame], formats: list[str]) -> None:
    print_header("file", "rows", "bare reader", "its ms", "jaxswarm, ms", "ratio")
    for suffix in formats:
        write, name, read = FORMATS[suffix]
        for table in tables:
            if not (path := directory / f"{len(table)}.{suffix}").exists():
                write(table, path)
            # CPU time, with the readers alternating, so that other load affects both alike.
            timers = [
                Timer(partial(r, path), timer=time.process_time)
                for r in (read, read_training_table)
            ]
            times = [[timer.timeit(1) for timer in timers]]
            while np.sum(times) < 20 and len(times) < 15:
                times.append([timer.timeit(1) for timer in timers])
            print_comparison([suffix, f"{len(table):,}", name], *np.median(times, axis=0))


def build_peer_pipeline(model: SwarmSVC) -> pipeline.Pipeline:
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()
    )
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = compose.make_column_transformer((numbers, NUMERIC_COLUMNS), (one_hot, TEXT_COLUMNS))
    return pipeline.make_pipeline(columns, svm.SVC(**model.best_params_))


def measure_process(*arguments: object) -> tuple[float, str]:
    """Run Python with ``arguments``. Return its seconds and peak megabytes."""
    command = [sys.executable, "-c", PEAK_SCRIPT, sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    peak = int(subprocess.check_output(command))
    return time.perf_counter() - start_time, f"{peak / 1024:,.0f}"


def time_predicting(directory: Path, tables: list[pd.DataFrame]) -> None:
    X = make_table(TRAINING_ROWS, 0)
    y, model_path, peer_path = X.pop("label"), directory / "model.npz", directory / "model.pickle"
    (model := SwarmSVC().fit(X, y)).save(model_path)
    peer_path.write_bytes(pickle.dumps(peer := build_peer_pipeline(model).fit(X, y)))
    print(f"\nThe model has {len(model.best_estimator_[-1].support_):,} support vectors.\n")
    print_header("call", "rows", "scikit-learn, ms", "jaxswarm, ms", "ratio", "peak MB")
    loaders = lambda: pickle.loads(peer_path.read_bytes()), partial(load, model_path)
    print_comparison(
        ["load", ""], *(measure_median_seconds(loader, True) for loader in loaders), ""
    )
    for table in tables:
        rows, path, count = table[X.columns], directory / f"{len(table)}.csv", f"{len(table):,}"
        times = (
            measure_median_seconds(partial(m.predict, rows), m is model) for m in (peer, model)
        )
        print_comparison(["`predict`, warm", count], *times, "")
        table.to_csv(path, index=False)
        command = "-m", "jaxswarm", "predict", model_path, path, "-o", directory / "out.csv"
        script = measure_process("-c", PEER_SCRIPT, peer_path, path, directory / "out.csv")
        for label, flags in {"cold": ["--no-cache"], "cached": []}.items():
            if not flags:
                measure_process(*command)
            elapsed, peak = measure_process(*command, *flags)
            print_comparison(
                [f"the command, {label}", count], script[0], elapsed, f"{script[1]} and {peak}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 1_000_000])
    parser.add_argument("--formats", nargs="*", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--directory", type=Path, help="keep the files here, for the next run")
    parser.add_argument("--only-read", action="store_true")
    arguments = parser.parse_args()
    tables = [make_table(count, 1) for count in arguments.rows]
    with tempfile.TemporaryDirectory() as temporary_directory:
        time_reading(arguments.directory or Path(temporary_directory), tables, arguments.formats)
        if not arguments.only_read:
            time_predicting(arguments.directory or Path(temporary_directory), tables)


if __name__ == "__main__":
    main()
