"""Time the first call of each optional feature, in the library and the command, beside a plain fit.

python benchmarks/features.py
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Iterator
from contextlib import chdir
from functools import partial

import numpy as np
import pandas as pd
from everyday import Call
from kernels import compute_mixture
from sets import print_header, print_row
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

from jaxswarm import SwarmSVC, nested_score, to_onnx

FEATURE_COUNT, BIT_COUNT = 24, 256
COMMANDS = (
    "tune rows.csv -o model.npz",
    "tune rows.csv --kernel laplacian",
    "tune rows.csv --feature-weights learn",
    "tune rows.csv --feature-blocks first=x0:x11",
    "tune rows.csv --importances --report report.html",
    "evaluate rows.csv --report report.html --predictions predictions.csv",
    "export model.npz --format onnx",
)


def list_calls(row_count: int) -> Iterator[tuple[str, Call]]:
    X, y = make_classification(row_count, FEATURE_COUNT, n_informative=7, random_state=3)
    X, plain = scale(X), SwarmSVC()
    bits = X @ np.random.default_rng(0).normal(size=(FEATURE_COUNT, BIT_COUNT)) > 4
    yield "`SwarmSVC().fit`", partial(plain.fit, X, y)
    yield "`feature_importances_`", lambda: plain.feature_importances_
    yield "`to_onnx`", partial(to_onnx, plain)
    yield '`feature_weights="learn"`', partial(SwarmSVC(feature_weights="learn").fit, X, y)
    yield "`feature_blocks`", partial(SwarmSVC(feature_blocks={"first": range(12)}).fit, X, y)
    yield "Laplacian", partial(SwarmSVC(kernel="laplacian").fit, X, y)
    yield f"Tanimoto, {BIT_COUNT} bits", partial(SwarmSVC(kernel="tanimoto").fit, bits, y)
    yield "callable kernel", partial(SwarmSVC(kernel=compute_mixture).fit, X, y)
    nested = partial(nested_score, SwarmSVC(), X, y, metrics=["roc_auc", "mcc", "sensitivity"])
    yield "`nested_score` with `metrics`", nested
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv("rows.csv", index=False)
    for line in COMMANDS:
        command = [sys.executable, "-m", "jaxswarm", *line.split()]
        yield f"`{line}`", partial(subprocess.run, command, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 12_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cells_by_name: dict[str, list[str]] = {}
    for row_count in arguments.rows:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            for name, call in list_calls(row_count):
                seconds = f"{timeit.timeit(call, number=1):.2f}"
                cells_by_name.setdefault(name, []).append(seconds)
                print(row_count, name, seconds, file=sys.stderr)
    print_header("call", *(f"{count:,} rows, s" for count in arguments.rows))
    for name, cells in cells_by_name.items():
        print_row(name, *cells)


if __name__ == "__main__":
    main()
