"""Compare grid, random, classic and default search over many seeds, on fixed folds.

python benchmarks/search_quality.py --data DIRECTORY
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from families import FAMILIES
from sets import SETS, load_arrays, print_header, print_row
from sklearn.model_selection import KFold
from tuners import make_cv

from jaxswarm import DiagnosisWarning, SwarmSVC, SwarmSVR

STRATEGIES = {
    "random": {"search": "random"},
    "classic swarm": {"preset": "classic"},
    "default swarm": {},
}


def load_problem(name: str, directory: Path, data_seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """A tuner with fixed folds and scaling, so that only the search differs, and its data."""
    if name in SETS:
        source = SETS[name]
        X, y = (values[: source.train_size] for values in load_arrays(directory / source.file))
        return SwarmSVC(cv=make_cv(), scale=source.standardize), X, y
    X, y = FAMILIES[name](np.random.default_rng(data_seed))
    if y.dtype.kind == "f":
        return SwarmSVR(cv=KFold(5, shuffle=True, random_state=0), scale=True), X, y
    return SwarmSVC(cv=make_cv(), scale=True), X, y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", required=True)
    names = [*SETS, *FAMILIES]
    parser.add_argument("--sets", nargs="+", choices=names, default=["dna", "german", *FAMILIES])
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--data-seed", type=int, default=2, help="the search was tuned on 0, 1 and 6"
    )
    parser.add_argument("--device")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DiagnosisWarning)

    columns = "mean − grid's", "worst seed − grid's", "seeds within 1 point"
    print_header("set", "grid's score, %", "search", "candidates", *columns)
    for name in arguments.sets:
        tuner, X, y = load_problem(name, arguments.data, arguments.data_seed)
        options = tuner.get_params() | {"device": arguments.device}
        grid_score = 100 * type(tuner)(**options | {"search": "grid"}).fit(X, y).best_score_
        for strategy in arguments.strategies:
            models = [
                type(tuner)(**options | STRATEGIES[strategy] | {"random_state": seed}).fit(X, y)
                for seed in range(arguments.seeds)
            ]
            differences = 100 * np.array([model.best_score_ for model in models]) - grid_score
            candidate_count = np.mean([model.n_evaluations_ for model in models])
            cells = (
                f"{differences.mean():+.2f}",
                f"{differences.min():+.2f}",
                np.sum(differences >= -1 - 1e-9),
            )
            print_row(name, f"{grid_score:.2f}", strategy, f"{candidate_count:.0f}", *cells)


if __name__ == "__main__":
    main()
