"""A process that compiles one search, waits for a signal, and then times it by stage."""

import os
import time
import warnings
from collections import defaultdict
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from sets import Split
from tuners import TUNERS

from jaxswarm.evaluation import batched_executor
from jaxswarm.evaluation.batch import BatchOutput, CandidateBatch
from jaxswarm.evaluation.device_dataset import DeviceDataset
from jaxswarm.evaluation.plan import BatchPlan
from jaxswarm.evaluation.schedule import SCREEN
from jaxswarm.search import config as search_config
from jaxswarm.search.strategies import get_default_swarm
from jaxswarm.svm.solver import SolverOptions

STAGES = "screen", "tighten", "certify", "Cholesky", "refit"
VARIANTS = "default", "narrow swarm", "CUDA-graph loops"
_GRAPH_LOOP_FLAG = (
    " --xla_gpu_enable_command_buffer="
    "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE,DYNAMIC_SLICE_FUSION"
)


class FitResult(NamedTuple):
    seconds: float
    candidate_count: int
    selection_score: float  # percent
    test_accuracy: float  # percent
    stages: dict[str, np.ndarray]  # seconds, calls and serial steps of each


def classify_call(data: DeviceDataset, options: SolverOptions, plan: BatchPlan) -> str:
    """The one of `STAGES` to which a call of the batched program belongs."""
    if not np.asarray(data.folds.weights).any():
        return "refit"
    if options.is_exact:
        return "Cholesky" if plan.solver.use_newton else "certify"
    return "screen" if options.tolerance >= SCREEN.tolerance else "tighten"


def time_fit(split: Split) -> FitResult:
    stages: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    program, tuner = batched_executor.train_and_score, TUNERS["jaxswarm"]()

    def time_call(
        data: DeviceDataset, batch: CandidateBatch, options: SolverOptions, **static: Any
    ) -> BatchOutput:
        start_time = time.perf_counter()
        output = jax.block_until_ready(program(data, batch, options, **static))
        seconds = time.perf_counter() - start_time
        steps = (np.asarray(output.state.steps) - batch.state.steps).max()
        stages[classify_call(data, options, static["plan"])] += seconds, 1, steps
        return output

    with mock.patch.object(batched_executor, "train_and_score", time_call):
        start_time = time.perf_counter()
        tuner.fit(split.X_train, split.y_train)
        seconds = time.perf_counter() - start_time
    scores = 100 * tuner.best_score_, 100 * tuner.score(split.X_test, split.y_test)
    return FitResult(seconds, tuner.n_evaluations_, *scores, dict(stages))


def run_worker(connection: Connection, variant: str) -> None:
    """Receive a split; send its first fit's result at once, and the warm fit's on request."""
    warnings.simplefilter("ignore")
    os.environ["JAXSWARM_CACHE_DIR"] = ""  # the first fit compiles
    if variant == "CUDA-graph loops":
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + _GRAPH_LOOP_FLAG
    if variant == "narrow swarm":
        # Without its last argument, the platform, it returns the CPU's swarm.
        search_config.get_default_swarm = lambda *arguments: get_default_swarm(*arguments[:-1])
    split = connection.recv()
    connection.send(time_fit(split))
    connection.recv()
    connection.send(time_fit(split))
