"""Test scores and warm times of learned feature weights, beside one gamma and tree ensembles.

python benchmarks/feature_weights.py --data DIRECTORY

Each set runs as it is, and with columns of Gaussian noise. A score is the accuracy, or R² in a
regression, in points. The last table puts ten informative columns beside a block of noise.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sets import SETS, SIX_SETS, Split, load_arrays, print_header, print_row
from sklearn import datasets, ensemble
from sklearn.model_selection import train_test_split

from jaxswarm import DiagnosisWarning, SwarmSVC, SwarmSVR

FILES = {name: SETS[name].file for name in (*SIX_SETS, "magic04")}
FILES |= {"ionosphere": "ionosphere.arff"}
LOADERS = {
    "breast_cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "friedman1": lambda: datasets.make_friedman1(3000, noise=1, random_state=0),
}
REGRESSIONS = ("diabetes", "friedman1")
MAX_TEST_ROWS = 2000


def make_models(is_regression: bool) -> dict[str, Any]:
    tuner, task = (SwarmSVR, "Regressor") if is_regression else (SwarmSVC, "Classifier")
    return {
        "one gamma": tuner(),
        "learned": tuner(feature_weights="learn"),
        "boosting": getattr(ensemble, f"HistGradientBoosting{task}")(random_state=0),
        "forest": getattr(ensemble, f"RandomForest{task}")(random_state=0, n_jobs=-1),
    }


def generate_splits(name: str, noise_count: int, arguments: argparse.Namespace) -> Iterator[Split]:
    X, y = LOADERS[name]() if name in LOADERS else load_arrays(arguments.data / FILES[name])
    train_size = min(arguments.rows, len(y) * 2 // 3)
    sizes = {"train_size": train_size, "test_size": min(len(y) - train_size, MAX_TEST_ROWS)}
    for seed in range(arguments.seed, arguments.seed + arguments.splits):
        noise = np.random.default_rng(seed).normal(size=(len(y), noise_count))
        labels = None if name in REGRESSIONS else y
        features = np.hstack([X, noise])
        yield Split(*train_test_split(features, y, **sizes, stratify=labels, random_state=seed))


def measure_model(model: Any, split: Split) -> tuple[float, float]:
    """The test score in points, and the seconds of the fit."""
    start_time = time.perf_counter()
    model.fit(split.X_train, split.y_train)
    seconds = time.perf_counter() - start_time
    return 100 * model.score(split.X_test, split.y_test), seconds


def compare_learned_weights(arguments: argparse.Namespace) -> None:
    names, gains, ratios = list(make_models(False)), [], []
    print_header("set", "noise columns", *names, "gain", "updates", "time ratio")
    for name in arguments.sets:
        for noise_count in (0, arguments.noise):
            rows, update_counts = [], []
            for split in generate_splits(name, noise_count, arguments):
                models = make_models(name in REGRESSIONS)
                rows.append([measure_model(model, split) for model in models.values()])
                update_counts.append(models["learned"].best_params_["feature_weights__updates"])
            scores, seconds = np.mean(rows, axis=0).T
            gains.append(scores[1] - scores[0])
            ratios.append(seconds[1] / seconds[0])
            cells = map("{:.1f} in {:.2f} s".format, scores, seconds, strict=True)
            updates = ", ".join(map(str, update_counts))
            print_row(name, noise_count, *cells, f"{gains[-1]:+.1f}", updates, f"{ratios[-1]:.1f}")
    print(
        f"\nMean gain {np.mean(gains):+.1f} points ({np.mean(gains[::2]):+.1f} without noise), "
        f"worst {min(gains):+.1f}. Time ratio: geometric mean "
        f"{np.exp(np.log(ratios).mean()):.1f}, worst {max(ratios):.1f}.\n"
    )


def compare_blocks(arguments: argparse.Namespace) -> None:
    blocks, rows = {"informative": range(10), "noise": range(10, 10_010)}, []
    for seed in range(arguments.seed, arguments.seed + arguments.splits):
        X, y = datasets.make_classification(
            1300, 10, n_informative=10, n_redundant=0, random_state=seed
        )
        wide = np.hstack([X, np.random.default_rng(seed).normal(size=(len(y), 10_000))])
        cases = (SwarmSVC(), X), (SwarmSVC(), wide), (SwarmSVC(feature_blocks=blocks), wide)
        rows.append([measure_model(m, Split(Z[:300], Z[300:], y[:300], y[300:])) for m, Z in cases])
    print_header("ten columns alone", "beside 10,000 of noise", "with feature_blocks")
    print_row(*(f"{score:.1f} in {seconds:.2f} s" for score, seconds in np.mean(rows, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the data sets' directory")
    parser.add_argument("--sets", nargs="*", default=[*FILES, *LOADERS])
    parser.add_argument("--rows", type=int, default=300, help="the most training rows")
    parser.add_argument("--noise", type=int, default=50, help="the number of noise columns")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="of the first split")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DiagnosisWarning)
    for name in ("breast_cancer", "wine", "friedman1"):  # these load the compiled programs
        split = next(generate_splits(name, 0, arguments))
        measure_model(make_models(name in REGRESSIONS)["learned"], split)
    if arguments.sets:
        compare_learned_weights(arguments)
    compare_blocks(arguments)


if __name__ == "__main__":
    main()
