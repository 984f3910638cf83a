"""The flags and output of LIBSVM's grid.py."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxswarm.cli.arguments import make_option_error
from jaxswarm.cli.job import Job
from jaxswarm.cli.options import GridOptions, SearchOptions
from jaxswarm.model_selection.grids import MAX_GRID_POINTS
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_integer

_SVM_TRAIN_DEFAULTS: dict[str, Any] = {"degree": 3, "coef0": 0.0, "epsilon": 0.1}


def get_output_path(flags: GridOptions) -> Path | None:
    return None if flags.out in (None, "null") else Path(str(flags.out))


def _parse_log2_grid(flag: str, text: str) -> np.ndarray:
    try:
        begin, end, step = map(float, text.split(","))
        count = math.floor((end - begin) / step + 1e-9) + 1
        if not 0 < count <= MAX_GRID_POINTS or max(abs(begin), abs(end)) > 1000:
            raise ValueError(count)
    except (ValueError, ArithmeticError) as error:
        expected = "null, or BEGIN,END,STEP with a step from BEGIN towards END, such as -5,15,2"
        raise make_option_error(flag, expected, text) from error
    return np.exp2(begin + step * np.arange(count))


def configure_tuner(job: Job, flags: GridOptions, options: SearchOptions) -> None:
    """Make ``job.tuner`` search what grid.py would."""
    grid, index_base = {}, job.table.record.index_base
    max_index = max(job.table.features.shape[1] - (index_base == 0), 1)
    # With null, grid.py leaves the parameter at svm-train's default.
    for name, flag, text, default, fixed in (
        ("C", "-log2c", flags.log2c, "-5,15,2", 1.0),
        ("gamma", "-log2g", flags.log2g, "3,-15,-2", 1 / max_index),
    ):
        if getattr(options, name) is None:
            is_null = text == "null"
            grid[name] = np.array([fixed]) if is_null else _parse_log2_grid(flag, text or default)
        elif text is not None:
            raise InputError(f"Pass either {flag} or --{name}.", flag)
    if options.search in (None, "grid"):
        job.tuner.set_params(search={name: values.tolist() for name, values in grid.items()})
    else:
        job.tuner.set_params(**{name: (v.min(), v.max()) for name, v in grid.items()})
    if flags.v is not None:
        job.tuner.set_params(cv=require_integer("-v", flags.v, minimum=2))
    # The result must hold for svm-train on the same file, which is usually svm-scale's output.
    if index_base is not None and options.scale is None:
        job.tuner.set_params(scale=False)
    params = job.tuner.get_params()
    defaults = _SVM_TRAIN_DEFAULTS | ({} if "epsilon" in params else {"scoring": "accuracy"})
    job.tuner.set_params(**{k: v for k, v in defaults.items() if params.get(k, v) is None})


def _compute_rates(tuner: Any) -> np.ndarray:
    """Accuracy becomes a percentage of all held-out rows. Other scores are unchanged."""
    if tuner.metric_ != "accuracy":
        return tuner.cv_results_["mean_test_score"]
    scores = [tuner.cv_results_[f"split{k}_test_score"] for k in range(tuner.n_splits_)]
    fold_sizes = np.bincount(tuner.held_out_["fold"], tuner.held_out_["weight"])
    return 100 * np.average(scores, axis=0, weights=fold_sizes)


def _get_searched_values(flags: GridOptions, params: dict[str, Any]) -> dict[str, float]:
    values = {"log2c": params.get("C"), "log2g": params.get("gamma")}
    return {name: v for name, v in values.items() if v and getattr(flags, name) != "null"}


def format_grid_points(flags: GridOptions, tuner: Any) -> Iterator[str]:
    """Each point once: with its best rate, if another parameter was searched too."""
    rates: dict[str, float] = {}
    for params, rate in zip(tuner.cv_results_["params"], _compute_rates(tuner), strict=True):
        values = _get_searched_values(flags, params)
        point = "".join(f"{name}={round(math.log2(value), 10)} " for name, value in values.items())
        rates[point] = np.fmax(rate, rates.get(point, rate))
    return (f"{point}rate={float(f'{rate:g}')}\n" for point, rate in rates.items())


def format_best_point(flags: GridOptions, tuner: Any) -> str:
    rate = float(f"{_compute_rates(tuner)[tuner.best_index_]:g}")
    return " ".join(map(str, [*_get_searched_values(flags, tuner.best_params_).values(), rate]))
