"""Every tuner as an object with ``fit`` and ``score``.

Imports are local, because they count in a process's time, and because liquidSVM's environment
has only NumPy.
"""

import os
from typing import Any, Self

import numpy as np

GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}
DEVICE = os.environ.get("BENCHMARK_DEVICE") or None  # for jaxswarm and TorchKM


def make_cv() -> Any:
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(5, shuffle=True, random_state=0)


def make_swarm_search() -> Any:
    from jaxswarm import SwarmSVC

    return SwarmSVC(cv=make_cv(), device=DEVICE)


def adapt_swarm_search(tuner: Any, y: np.ndarray, seed: int) -> Any:
    """``tuner`` with ``seed``, or a regressor if ``y`` is real. Its score is then R²."""
    if y.dtype.kind == "f":
        from sklearn.model_selection import KFold

        from jaxswarm import SwarmSVR

        tuner = SwarmSVR(cv=KFold(5, shuffle=True, random_state=0), device=DEVICE)
    return tuner.set_params(random_state=seed)


def make_grid_search() -> Any:
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    return GridSearchCV(SVC(), GRID, cv=make_cv(), n_jobs=-1)


def make_intelex_search() -> Any:
    from sklearnex.svm import SVC

    return make_grid_search().set_params(estimator=SVC())


def make_halving_search() -> Any:
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingGridSearchCV
    from sklearn.svm import SVC

    return HalvingGridSearchCV(SVC(), GRID, cv=make_cv(), n_jobs=-1, random_state=0)


class BaseTuner:
    model: Any

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return float(np.mean(self.model.predict(X) == y))


class Optuna(BaseTuner):
    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        import optuna
        from sklearn.model_selection import cross_val_score
        from sklearn.svm import SVC

        def score_trial(trial: Any) -> float:
            params = {k: trial.suggest_float(k, v[0], v[-1], log=True) for k, v in GRID.items()}
            return cross_val_score(SVC(**params), X, y, cv=make_cv(), n_jobs=-1).mean()

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(score_trial, n_trials=60)
        self.model = SVC(**study.best_params).fit(X, y)
        return self


class LiquidSVM(BaseTuner):
    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        import sysconfig

        # Version 1.0.1 uses three names that Python and NumPy have since removed.
        sysconfig.get_config_vars()["SO"] = sysconfig.get_config_var("EXT_SUFFIX")
        vars(np).update(float=float, int=int)
        from liquidSVM import mcSVM

        core_count = len(os.sched_getaffinity(0))
        self.model = mcSVM(X, y + 1.0, mcType="AvA_hinge", threads=core_count, scale=False)
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return float(np.mean(self.model.test(X, y + 1.0)[0][:, 0] == y + 1))


class TorchKM(BaseTuner):
    """Two classes only. It tunes C by itself, so the loop is over gamma."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        from torchkm.estimators import TorchKMSVC

        fold_ids = np.empty(len(y), int)
        for fold_id, (_, test) in enumerate(make_cv().split(X, y), start=1):
            fold_ids[test] = fold_id
        options = {"Cs": GRID["C"][::-1].copy(), "foldid": fold_ids, "device": DEVICE}
        models = (TorchKMSVC(rbf_sigma=gamma / 2, **options).fit(X, y) for gamma in GRID["gamma"])
        self.model = min(models, key=lambda model: model.cv_mis_.min())
        return self


class GridScores(BaseTuner):
    """`score_candidates` on the grid's points. It trains no final model."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        from jaxswarm import score_candidates

        C, gamma = (axis.ravel() for axis in np.meshgrid(*GRID.values()))
        assert score_candidates(X, y, C, gamma, cv=make_cv(), device=DEVICE).converged.all()
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return np.nan


TUNERS = {
    "jaxswarm": make_swarm_search,
    "liquidSVM": LiquidSVM,
    "grid": make_grid_search,
    "halving": make_halving_search,
    "Optuna": Optuna,
    "intelex": make_intelex_search,
    "TorchKM": TorchKM,
    "score_candidates": GridScores,
}
