"""Time and peak memory of tuning on generated TF-IDF text, against scikit-learn's linear SVM.

python benchmarks/sparse.py [--rows 5000] [--columns 100000]        # after `jaxswarm precompile`
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sets import print_header, print_row
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from jaxswarm import SwarmSVC, load

WORDS_PER_DOCUMENT = 200
TOPIC_SPREAD = 0.3  # the standard deviation of a word's log frequency between classes


def make_documents(count: int, word_count: int, class_count: int) -> tuple[csr_array, np.ndarray]:
    """Word counts that follow Zipf's law, with frequencies that differ between the classes."""
    rng, labels = np.random.default_rng(0), np.arange(count) % class_count
    rates = np.exp(TOPIC_SPREAD * rng.normal(size=(class_count, word_count)))
    rates /= np.arange(word_count) + 3
    lengths = 1 + rng.poisson(WORDS_PER_DOCUMENT * rng.lognormal(-0.32, 0.8, count))
    rows = np.repeat(np.arange(count, dtype=np.int32), lengths)
    words = np.empty_like(rows)
    for label, rate in enumerate(rates):
        is_member = labels[rows] == label
        words[is_member] = rng.choice(word_count, is_member.sum(), p=rate / rate.sum())
    return csr_array((np.ones(len(rows)), (rows, words)), (count, word_count)), labels


def report_step[T](name: str, function: Callable[[], T], describe: Callable[[T], str]) -> T:
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = function()
    seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print_row(name, *(f"{value:.1f}" for value in seconds), f"{megabytes:,.0f}", describe(result))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="for training; as many are tested")
    parser.add_argument("--columns", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=2)
    arguments = parser.parse_args()
    counts, labels = make_documents(2 * arguments.rows, arguments.columns, arguments.classes)
    train, test = slice(arguments.rows), slice(arguments.rows, None)
    transformer = TfidfTransformer().fit(counts[train])
    X_train, X_test = transformer.transform(counts[train]), transformer.transform(counts[test])
    print(f"{X_train.shape[0]:,} × {X_train.shape[1]:,}, with {X_train.nnz:,} non-zero values\n")
    print_header("step", "s", "CPU s", "peak memory so far, MiB", "result")

    def describe_accuracy(predictions: Any) -> str:
        return f"test accuracy {np.mean(predictions == labels[test]):.2%}"

    model = report_step(
        "SwarmSVC().fit",
        lambda: SwarmSVC().fit(X_train, labels[train]),
        lambda model: f"scaled_={model.scaled_}, {model.best_params_}",
    )
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/model.npz"
        report_step("save", lambda: model.save(path), lambda _: f"{os.path.getsize(path):,} bytes")
        report_step("load and predict", lambda: load(path).predict(X_test), describe_accuracy)
    peer = GridSearchCV(LinearSVC(), {"C": np.logspace(-2, 2, 5)})
    report_step(
        "LinearSVC, five values of C",
        lambda: peer.fit(X_train, labels[train]).predict(X_test),
        describe_accuracy,
    )


if __name__ == "__main__":
    main()
