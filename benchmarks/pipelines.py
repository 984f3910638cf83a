"""Time a tuned SelectKBest pipeline against GridSearchCV, warm, with their nested scores.

python benchmarks/pipelines.py --outer-folds 5
"""

import argparse
import time
import warnings

import numpy as np
from sets import print_header, print_row
from sklearn import clone
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from jaxswarm import DiagnosisWarning, SwarmSVC

FEATURE_COUNTS = [10, 50, 200]


def generate_data(row_count: int, feature_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Like gene expression: a few correlated features hold the signal, and the rest are noise."""
    options = {"n_informative": 10, "n_redundant": 20, "n_clusters_per_class": 1}
    return make_classification(row_count, feature_count, **options, random_state=seed)


def make_tuners(seed: int) -> dict[str, GridSearchCV | SwarmSVC]:
    """Both have the same inner folds and options of k. The grid is LIBSVM's 110 points."""
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    grid = {
        "selectkbest__k": FEATURE_COUNTS,
        "svc__C": 2.0 ** np.arange(-5, 16, 2),
        "svc__gamma": 2.0 ** np.arange(-15, 4, 2),
    }
    pipeline, params = make_pipeline(SelectKBest(), StandardScaler(), SVC()), {"k": FEATURE_COUNTS}
    return {
        "GridSearchCV": GridSearchCV(pipeline, grid, cv=folds, n_jobs=-1),
        "SwarmSVC": SwarmSVC(preprocessor=SelectKBest(), preprocessor_params=params, cv=folds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, default=10_000)
    parser.add_argument("--outer-folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DiagnosisWarning)
    # 100 rows give a noisy nested score, so each model is also scored on 1,000 further rows.
    X, y = generate_data(1100, arguments.features, arguments.seed)
    X, X_test, y, y_test = X[:100], X[100:], y[:100], y[100:]
    outer_folds = StratifiedKFold(arguments.outer_folds, shuffle=True, random_state=arguments.seed)
    splits, tuners = list(outer_folds.split(X, y)), make_tuners(arguments.seed)
    # Other data warms them up: the grid starts its workers, and jaxswarm loads its programs.
    warm_up = generate_data(len(splits[0][0]), 300, arguments.seed + 1)
    clone(tuners["GridSearchCV"]).set_params(param_grid={"svc__C": [1, 2]}).fit(*warm_up)
    clone(tuners["SwarmSVC"]).fit(*warm_up)

    print_header("tuner", "seconds for each fit", "nested accuracy, %", "test accuracy, %")
    means = []
    for name, tuner in tuners.items():
        rows = []
        for train, test in splits:
            start_time, model = time.perf_counter(), clone(tuner).fit(X[train], y[train])
            seconds = time.perf_counter() - start_time
            rows.append([seconds, model.score(X[test], y[test]), model.score(X_test, y_test)])
        seconds, nested, test_score = np.mean(rows, axis=0)
        error = np.std(rows, axis=0, ddof=1)[1] / np.sqrt(len(rows))
        print_row(
            name,
            f"{seconds:.2f}",
            f"{100 * nested:.1f} ± {100 * error:.1f}",
            f"{100 * test_score:.1f}",
        )
        means.append(seconds)
    print(f"\nSwarmSVC is {means[0] / means[1]:.1f} times as fast.")


if __name__ == "__main__":
    main()
