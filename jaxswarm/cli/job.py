"""From the options of `tune` and `evaluate` to a training table and an unfitted tuner."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxswarm.cli.arguments import parse_class_weight, parse_label, parse_range, parse_read_options
from jaxswarm.cli.features import parse_feature_blocks
from jaxswarm.cli.options import DataOptions, FileOptions, SearchOptions
from jaxswarm.estimators.trainable import SwarmSVC, SwarmSVR
from jaxswarm.model_selection.parameters import require_memory_limit
from jaxswarm.readers.prediction import get_table_schema
from jaxswarm.readers.source import ReadOptions
from jaxswarm.readers.targets import REGRESSION, TASKS, Target
from jaxswarm.readers.training import ColumnRoles, Table, read_example, read_training_table
from jaxswarm.runtime.errors import InputError
from jaxswarm.runtime.validation import require_choice, require_integer

_RANGE_OPTIONS = ("C", "gamma", "degree", "coef0", "epsilon")
_UNCHANGED_OPTIONS = "kernel selection preset patience inertia c1 c2 tol time_limit memory_limit"


class Job(NamedTuple):
    name: str  # of the file or the example
    table: Table
    read_options: ReadOptions
    tuner: Any


def _build_tuner(options: SearchOptions, target: Target) -> SwarmSVC | SwarmSVR:
    ranges = {name: getattr(options, name) for name in _RANGE_OPTIONS}
    params: dict[str, Any] = {
        **{name: getattr(options, name) for name in _UNCHANGED_OPTIONS.split()},
        **{n: parse_range(f"--{n}", text) for n, text in ranges.items() if text is not None},
        "scoring": options.metric.lower() if options.metric else None,
        "cv": require_integer("--folds", options.folds, minimum=2),
        "search": options.search or "swarm",
        "scale": "auto" if options.scale is None else options.scale,
        "n_particles": options.particles,
        "max_iter": options.generations,
        "random_state": options.seed,
        "feature_weights": options.feature_weights,
    }
    is_regression, label = target.task == REGRESSION, options.pos_label
    for name in ("class_weight", "pos_label", "calibrate") if is_regression else ("epsilon",):
        if getattr(options, name):
            raise InputError(f"{name} does not apply to {target.task}.", name)
    if is_regression:
        return SwarmSVR(**params)
    return SwarmSVC(
        **params,
        class_weight=parse_class_weight(options.class_weight, target),
        pos_label=None if label is None else parse_label("--pos-label", label, target),
        calibrate=options.calibrate,
    )


def prepare_job(
    data: DataOptions,
    file_options: FileOptions,
    search: SearchOptions,
    device: str | None,
    n_jobs: int | None,
    keep: Sequence[str] | None = None,
) -> Job:
    if (data.file is None) == (data.example is None):
        raise InputError("Pass either a FILE or --example, such as --example digits.", "--example")
    task = data.task and require_choice("--task", data.task.lower(), TASKS)
    columns = data.ignore or (), data.categorical or (), data.numeric or ()
    roles = ColumnRoles(data.target, data.group, data.weight, *columns, task, keep)
    memory_limit = require_memory_limit(search.memory_limit)
    read_options = parse_read_options(file_options)._replace(memory_limit=memory_limit)
    is_precomputed = search.kernel == "precomputed"
    if data.file is None:
        table = read_example(name := str(data.example), roles)
    else:
        name = data.file.name
        table = read_training_table(data.file, roles, read_options, is_precomputed)
    if table.features.shape[0] < 2:
        raise InputError(f"Cannot use {name}: the file has only one row.")
    if is_precomputed and get_table_schema(table).categories:
        raise InputError("With --kernel precomputed, all features must be numeric.", "--kernel")
    tuner = _build_tuner(search, table.target).set_params(device=device, n_jobs=n_jobs)
    tuner.set_params(feature_blocks=parse_feature_blocks(search.feature_blocks, table))
    return Job(name, table, read_options, tuner)
