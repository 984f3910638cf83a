"""From a tuner's parameters to the configuration of its search, and to its checkpoint."""

from typing import Any, cast

import numpy as np

from jaxswarm.estimators.persistence import get_serializable_params
from jaxswarm.evaluation.evaluator import EvaluatorConfig
from jaxswarm.evaluation.folds import CrossValidation
from jaxswarm.formats.atomic import FilePath
from jaxswarm.model_selection import parameters
from jaxswarm.model_selection.fold_preprocessor import FoldPreprocessor
from jaxswarm.model_selection.grids import list_grid_dicts, resolve_grids
from jaxswarm.model_selection.parameters import require_range
from jaxswarm.model_selection.scoring import CVScorer
from jaxswarm.runtime.parallel import WorkerConfig
from jaxswarm.runtime.validation import require_choice, require_number
from jaxswarm.search.checkpoint import Checkpoint, compute_fingerprint
from jaxswarm.search.config import STRATEGY_NAMES, SearchConfig, get_strategy_name
from jaxswarm.svm.kernel_matrix import probe_kernel

_HYPERPARAMETERS = ("C", "gamma", "degree", "coef0", "epsilon")
_SWARM_OPTIONS = ("n_particles", "max_iter", "inertia", "c1", "c2", "patience")
# The first three may change on resuming. `Checkpoint` compares the scaling that was chosen, and a
# preprocessor and blocks have fingerprints. Weights are learned after the stored search.
_PARAMS_EXCLUDED_FROM_IDENTITY = {"time_limit", "memory_limit", "verbose", "scale"}
_PARAMS_EXCLUDED_FROM_IDENTITY |= {"preprocessor", "preprocessor_params"}
_PARAMS_EXCLUDED_FROM_IDENTITY |= {"feature_blocks", "feature_weights"}


def make_search_config(tuner: Any, workers: WorkerConfig) -> SearchConfig:
    selection = require_choice("selection", tuner.selection, ("best", "one_se"))
    names = [name for name in _HYPERPARAMETERS if hasattr(tuner, name)]
    grids = resolve_grids(tuner.search, tuner.kernel, tuner.gamma, names)
    values = {name: getattr(tuner, name) for name in names}
    values["gamma"] = None if isinstance(tuner.gamma, str) else tuner.gamma
    ranges = {name: require_range(name, value) for name, value in values.items()}
    kernels, options = tuple(grids), tuner.scoring_options
    if options.tunes_class_weight:
        weight_range = None if options.class_weight == "tune" else options.class_weight
        ranges["weight"] = require_range("class_weight", weight_range)
    memory_limit = parameters.require_memory_limit(tuner.memory_limit)
    if memory_limit and len(kernels) > 1:
        memory_limit = -(-memory_limit // 2)  # the best kernel so far keeps its evaluator
    return SearchConfig(
        kernels=kernels,
        ranges=ranges,
        grids=grids,
        has_kernel_grid=any("kernel" in grid for grid in list_grid_dicts(tuner.search)),
        strategy=require_choice("search", get_strategy_name(tuner.search), STRATEGY_NAMES),
        preset=tuner.preset,
        swarm_options={name: getattr(tuner, name) for name in _SWARM_OPTIONS},
        use_one_standard_error_rule=selection == "one_se",
        scale=parameters.resolve_scale(tuner.scale, kernels),
        keep_decisions=options.is_calibrated,
        seed=parameters.resolve_seed(tuner.random_state),
        evaluator=EvaluatorConfig(
            tol=require_number("tol", tuner.tol),
            device=tuner.device,
            memory_limit=memory_limit,
            thread_count=workers.thread_count,
        ),
    )


def open_checkpoint(
    tuner: Any, path: FilePath, cv: CrossValidation, scorer: CVScorer, seed: int, blocks: np.ndarray
) -> Checkpoint:
    dataset, params = cv.dataset, get_serializable_params(tuner) | {"random_state": seed}
    if tuner.scoring is None:
        params["scoring"] = scorer.metric_name
    arrays = dataset.features, dataset.targets, dataset.weights
    identity = {
        "data": compute_fingerprint([*arrays, np.array([dataset.target_scale])]),
        **{k: repr(v) for k, v in params.items() if k not in _PARAMS_EXCLUDED_FROM_IDENTITY},
        "folds": compute_fingerprint(indices for split in cv.splits for indices in split),
        "scorer": scorer.compute_signature(),
    }
    if len(blocks):
        identity["data"] += compute_fingerprint([blocks])
    if dataset.kernel.is_callable:
        values = probe_kernel(dataset.kernel, cv.get_reference_dataset().features)
        identity["kernel"] = " ".join(f"{value:.6g}" for value in values.flat)
    if cv.preprocessing:
        transformer = cast("FoldPreprocessor", cv.preprocessing.transformer)
        data, identity["preprocessor"] = transformer.compute_fingerprints()
        identity["data"] += data
    has_changed = {
        "data": dataset.is_sparse,
        "scoring": tuner.scoring is None and tuner.scoring_options.class_weight is not None,
        "folds": cv.folds.is_pooled or dataset.copy_ids is not None,
    }
    return Checkpoint(path, identity, [key for key in has_changed if has_changed[key]])
