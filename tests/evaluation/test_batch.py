"""Properties of the traced and lowered programs. They need no GPU, and compile nothing."""

import re
from functools import partial

import jax
import numpy as np
import pytest

from jaxswarm import swarm
from jaxswarm.evaluation.batch import CandidateBatch, train_and_score
from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.dataset import Dataset, TaskType, find_unique_samples
from jaxswarm.evaluation.device_dataset import compute_problem_shape, prepare_dataset
from jaxswarm.evaluation.folds import CrossValidation, build_validation_folds
from jaxswarm.evaluation.metrics import Metric
from jaxswarm.evaluation.plan import plan_memory
from jaxswarm.svm.device_prediction import plan_prediction, predict_batch
from jaxswarm.svm.kernel import KERNELS, Kernel
from jaxswarm.svm.model import TrainedSVM
from jaxswarm.svm.projected_gradient import _STEPS_PER_CHECK
from jaxswarm.svm.solver import SolverOptions, SolverState


def make_cross_validation(sample_count, metric, kernel):
    indices, weights = np.arange(sample_count), np.ones(sample_count)
    features = np.arange(4.0 * sample_count).reshape(sample_count, 4)
    task_type, y = TaskType.CLASSIFICATION, indices % metric.class_count
    if metric.is_regression:
        task_type, y = TaskType.REGRESSION, np.sin(indices)
    dataset = Dataset(task_type, features, y, weights, y, indices, kernel=kernel)
    splits = [(indices[indices % 5 != fold], indices[fold::5]) for fold in range(5)]
    folds = build_validation_folds(y, weights, splits, metric)
    return CrossValidation(dataset, splits, folds, metric)


def trace_program(program, *arrays, **static):
    return jax.jit(partial(program.function, **static)).trace(*arrays)


def trace_solver(
    sample_count, class_count, platform="gpu", metric="accuracy", kernel="rbf", **solver_options
):
    cv = make_cross_validation(sample_count, Metric(metric, class_count), KERNELS[kernel])
    unique = find_unique_samples(cv.dataset)
    shape = compute_problem_shape(cv, unique, particle_count=8)
    plan, store, _ = plan_memory(platform, 2**33, shape)
    data = prepare_dataset(cv, unique, shape, store).arrays
    plan = plan.replace_solver(**solver_options)
    per_sample = np.zeros((plan.call_size, shape.pairs, shape.folds, shape.pair_samples))
    per_fold, steps = per_sample[..., 0], per_sample[..., 0, 0].astype(np.int32)
    state = SolverState(per_sample, per_sample, per_sample, per_fold, per_fold, steps, steps == 0)
    batch = CandidateBatch(np.array([Candidate(1.0)] * plan.call_size), state)
    options = SolverOptions(
        np.float64(1e-3), np.True_, np.False_, np.True_, np.int32(1), np.float64(1)
    )
    static = {"kernel": shape.kernel, "metric": cv.metric, "plan": plan}
    return trace_program(train_and_score, data, batch, options, **static)


def trace_prediction():
    arrays = np.arange(6), np.zeros((6, 4)), np.full(3, 2), np.ones((2, 6)), np.zeros(3)
    model = TrainedSVM(Kernel(KERNELS["rbf"]), *arrays).pad_for_device()
    class_chunk, config = plan_prediction("gpu", class_count=3)
    return trace_program(
        predict_batch,
        model,
        np.zeros((32, 4)),
        np.int32(32),
        np.True_,
        class_chunk=class_chunk,
        config=config,
    )


def trace_swarm():
    def run_generation(key, bounds):
        state = swarm.init(key, bounds, 8)
        return swarm.tell(state, swarm.ask(state).sum(axis=1), swarm.Rule())

    return jax.jit(run_generation).trace(jax.random.key(0), np.array([[0.0, 1.0]] * 2))


TRACE_FUNCTIONS = {
    "gradient, two classes": partial(trace_solver, 800, 2),
    "Newton, two classes": partial(trace_solver, 800, 2, use_newton=True),
    "gradient, three classes": partial(trace_solver, 800, 3),
    "Newton, three classes": partial(trace_solver, 800, 3, use_newton=True),
    "direct distances": partial(trace_solver, 60, 2, use_direct_distances=True),
    "polynomial, AUC": partial(trace_solver, 60, 2, metric="roc_auc", kernel="poly"),
    "regression": partial(trace_solver, 60, 1, metric="r2", kernel="linear", use_newton=True),
    "prediction": trace_prediction,
    "swarm": trace_swarm,
}


@pytest.mark.parametrize("name", TRACE_FUNCTIONS)
def test_programs_lower_for_cuda_with_full_precision_and_no_host_callback(name):
    with jax.enable_x64(True):
        stablehlo = TRACE_FUNCTIONS[name]().lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot.*", stablehlo)
    assert bool(products) == (name != "swarm")
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|lapack", stablehlo)


def count_while_loops_in_gradient_step(jaxpr, is_inside_step=False):
    """A GPU synchronises with the host at each iteration of such a loop."""
    count = 0
    for equation in jaxpr.eqns:
        count += is_inside_step and equation.primitive.name == "while"
        is_step = (
            equation.primitive.name == "scan" and equation.params["length"] == _STEPS_PER_CHECK
        )
        for param in jax.tree.leaves(equation.params):
            if hasattr(inner := getattr(param, "jaxpr", param), "eqns"):
                count += count_while_loops_in_gradient_step(inner, is_inside_step or is_step)
    return count


@pytest.mark.parametrize(("platform", "expected_count"), [("cpu", 1), ("gpu", 0)])
def test_the_gradient_step_has_no_while_loop_on_a_gpu(platform, expected_count):
    with jax.enable_x64(True):
        jaxpr = trace_solver(60, 2, platform).jaxpr
    assert count_while_loops_in_gradient_step(jaxpr) == expected_count


@pytest.mark.parametrize("use_newton", [False, True])
def test_no_array_is_quadratic_in_the_sample_count(use_newton):
    with jax.enable_x64(True):
        stablehlo = trace_solver(50_000, 2, "cpu", use_newton=use_newton).lower().as_text()
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", stablehlo))
    max_size = max(np.prod([int(size) for size in shape[:-1].split("x")]) for shape in shapes)
    assert 50_000 < max_size <= 50_000**2 / 50
