"""`score_candidates`: exact cross-validation scores for any list of hyperparameters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxswarm.evaluation.candidate import Candidate, get_parameter_names
from jaxswarm.evaluation.dataset import TaskType
from jaxswarm.evaluation.evaluator import CandidateEvaluator, EvaluatorConfig
from jaxswarm.model_selection import parameters
from jaxswarm.model_selection.copies import mark_copies
from jaxswarm.model_selection.cv_results import collect_fold_scores
from jaxswarm.model_selection.diagnostics import check_convergence, check_leaked_copies
from jaxswarm.model_selection.inputs import validate_dataset
from jaxswarm.model_selection.scorers import ScoringOptions, ignore_undefined_metrics
from jaxswarm.model_selection.scoring import prepare_cross_validation
from jaxswarm.preprocessing.arrays import MatrixLike
from jaxswarm.preprocessing.scaling import fit_scaler
from jaxswarm.runtime.deadline import Deadline
from jaxswarm.runtime.devices import DeviceSpec, find_devices, get_plan_platform
from jaxswarm.runtime.diagnostics import emit_warnings
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.parallel import resolve_workers
from jaxswarm.runtime.validation import require_number
from jaxswarm.search.remote import get_device_name, run_strategy
from jaxswarm.search.strategies import ListStrategy, get_default_swarm


class CandidateScores(NamedTuple):
    """The result of `score_candidates`, in the order of its arguments.

    Attributes
    ----------
    scores : ndarray of shape (n_candidates, n_folds)
    converged, kkt_violation : ndarray of shape (n_candidates,)
        Whether all folds and class pairs reached ``tol``, and their largest violation.
    device : str
    """

    scores: np.ndarray
    converged: np.ndarray
    kkt_violation: np.ndarray
    device: str


def _broadcast_candidates(values: dict[str, Any]) -> list[Candidate]:
    columns = [np.atleast_1d(column) for column in values.values()]
    lengths = {len(column) for column in columns} - {1}
    if any(column.ndim > 1 for column in columns) or len(lengths) > 1 or 0 in lengths:
        raise InputError(
            f"{' and '.join(values)} must be non-empty lists of the same length, or single "
            f"numbers; their shapes are {' and '.join(str(column.shape) for column in columns)}.",
            *values,
        )
    rows = zip(*(column.tolist() for column in np.broadcast_arrays(*columns)), strict=True)
    validated = (map(parameters.require_hyperparameter, values, row, strict=True) for row in rows)
    return [Candidate(**dict[str, Any](zip(values, row, strict=True))) for row in validated]


def score_candidates(
    X: MatrixLike,
    y: ArrayLike,
    C: ArrayLike,
    gamma: ArrayLike | None = None,
    *,
    kernel: parameters.KernelLike = "rbf",
    degree: ArrayLike = 3,
    coef0: ArrayLike = 1.0,
    epsilon: ArrayLike | None = None,
    cv: parameters.CVSpec = 5,
    groups: ArrayLike | None = None,
    scoring: parameters.ScoringSpec = None,
    class_weight: parameters.ClassWeightSpec = None,
    sample_weight: ArrayLike | None = None,
    scale: bool = True,
    tol: float = 1e-3,
    memory_limit: float | None = None,
    device: DeviceSpec = None,
    n_jobs: int | None = None,
    random_state: parameters.RandomStateSpec = 0,
) -> CandidateScores:
    """Cross-validate each candidate ``(C[i], gamma[i], …)`` at full tolerance.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    C, gamma, degree, coef0 : float or array-like of shape (n_candidates,)
        A single number is shared by all candidates. Those that the kernel lacks are ignored.
    epsilon : float or array-like of shape (n_candidates,), optional
        Passing it makes the task a regression.
    scale : bool, default=True
        Standardise all columns but those of zeros and ones, if the kernel allows it.
    kernel, cv, scoring, class_weight, tol, memory_limit, device, n_jobs, random_state
        As in `SwarmSVC`, with the same folds, but ``kernel`` cannot be "auto".
    groups, sample_weight : as in `SwarmSVC.fit`

    Returns
    -------
    CandidateScores

    Raises
    ------
    ValueError
        If the data or a parameter is invalid, or the job exceeds ``memory_limit``.
    ConnectionError
        If a Dask cluster is unreachable, or loses a job.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> result = score_candidates(*load_iris(return_X_y=True), C=[1, 100], gamma=[0.1, 0.01])
    >>> result.scores.shape, result.converged.tolist()
    ((2, 5), [True, True])
    """
    task_type = TaskType.CLASSIFICATION if epsilon is None else TaskType.REGRESSION
    spec = parameters.resolve_kernel(kernel)
    values = {"C": C, "gamma": gamma, "degree": degree, "coef0": coef0, "epsilon": epsilon}
    names = get_parameter_names(spec, epsilon is not None)
    candidates = _broadcast_candidates({name: values[name] for name in names})
    workers, devices = resolve_workers(n_jobs), find_devices(device)
    swarm = get_default_swarm(2, platform=get_plan_platform(devices[0]))
    config = EvaluatorConfig(
        tol=require_number("tol", tol),
        batch_size=swarm.n_particles * len(devices),
        device=device,
        memory_limit=parameters.require_memory_limit(memory_limit),
        thread_count=workers.thread_count,
    )
    dataset = mark_copies(validate_dataset(X, y, spec, task_type, sample_weight, class_weight))
    if scale and spec.allows_scaling and not spec.is_precomputed:
        dataset = dataset._replace(features=fit_scaler(dataset.features, [dataset.kernel])[1])
    options, seed = ScoringOptions(scoring, class_weight), parameters.resolve_seed(random_state)
    with ignore_undefined_metrics(scoring):
        validation, _ = prepare_cross_validation(cv, options, X, dataset, groups, seed)
        evaluator = CandidateEvaluator.create(validation, config)
        strategy = ListStrategy(list(dict.fromkeys(candidates)), is_exact=True)
        unique_trials = run_strategy(strategy, evaluator, workers, Deadline()).trials
    emit_warnings(check_leaked_copies(dataset, validation.splits))
    emit_warnings(check_convergence(spec, unique_trials, "Their scores are approximate."))
    by_candidate = {trial.candidate: trial for trial in unique_trials}
    trials = [by_candidate[candidate] for candidate in candidates]
    return CandidateScores(
        collect_fold_scores(trials, validation),
        np.array([trial.is_converged for trial in trials]),
        np.array([trial.kkt_violation for trial in trials]),
        get_device_name(evaluator, workers),
    )
