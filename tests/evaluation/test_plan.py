"""Batch plans and memory plans, for devices that need not be present."""

from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from jaxswarm.evaluation.plan import (
    ProblemShape,
    estimate_peak_bytes,
    plan_batches,
    plan_job,
    plan_memory,
    plan_newton_batches,
)
from jaxswarm.runtime.batching import round_to_bucket
from jaxswarm.runtime.concurrency import Concurrency, concurrency_scope
from jaxswarm.svm.config import TABLE

GIB = 2**30


class FakeGpu(NamedTuple):
    memory_bytes: int
    platform: str = "gpu"

    def memory_stats(self):
        return {"bytes_limit": self.memory_bytes}


def get_chunk_sizes(plan):
    return plan.particle_chunk, plan.pair_chunk, plan.solver.fold_chunk


def test_a_gpu_plan_depends_on_its_memory_and_on_concurrent_jobs():
    shape = ProblemShape(6, 1, 5, 32768, 123, 32768, 7168)
    large, medium, small = (plan_job([FakeGpu(n * GIB)], shape, None).batch for n in (60, 6, 1))
    assert (get_chunk_sizes(large), large.solver.max_working_set) == ((6, 1, 5), 4096)
    assert (get_chunk_sizes(medium), medium.solver.max_working_set) == ((6, 1, 1), 2048)
    assert small.solver.max_working_set < 2048
    with concurrency_scope(Concurrency(10, 10)):
        assert plan_job([FakeGpu(60 * GIB)], shape, None).batch == medium
    sharded = plan_job([FakeGpu(60 * GIB)] * 4, shape, None).batch
    assert (sharded.shard_count, sharded.call_size, sharded.particle_chunk) == (4, 2, 2)


def test_a_gpu_plan_shrinks_its_particle_chunk_last():
    shape = ProblemShape(8, 3, 5, 1536, 180, 2048, 448)
    large, medium, small = (plan_memory("gpu", n, shape).batch for n in (40 * GIB, GIB, GIB // 4))
    for plan in (large, medium):
        assert (plan.thread_count, plan.call_size) == (1, shape.particles)
    assert get_chunk_sizes(large) == (shape.particles, shape.pairs, shape.folds)
    assert get_chunk_sizes(medium) == (shape.particles, 2, 1)
    assert small.particle_chunk < shape.particles
    assert get_chunk_sizes(plan_memory("cpu", 40 * GIB, shape).batch) == (1, 1, 1)


@given(st.integers(50, 50_000), st.integers(1, 45), st.integers(2, 10))
def test_batched_cholesky_work_is_bounded_on_a_gpu(sample_count, pair_count, fold_count):
    size = round_to_bucket(sample_count)
    shape = ProblemShape(6, pair_count, fold_count, size, 20, size, size)
    particles, pairs, folds = get_chunk_sizes(
        plan_newton_batches(plan_batches("gpu", shape), shape)
    )
    lane_count = particles * pairs * folds
    assert lane_count == 1 or lane_count * min(size, 4096) ** 3 / 3 <= 2.1e10
    assert lane_count == 6 * pair_count * fold_count or size > 256


@given(
    st.sampled_from(["cpu", "gpu"]), st.integers(50, 50_000), st.integers(1, 500), st.floats(1, 99)
)
def test_a_plan_fits_any_limit_above_the_minimum(platform, sample_count, feature_count, factor):
    size = round_to_bucket(sample_count)
    shape = ProblemShape(8, 1, 5, size, feature_count, size, round_to_bucket(sample_count // 5))
    memory_bytes = int(factor * estimate_peak_bytes(shape, plan_memory(platform, 0, shape).batch))
    plan = plan_memory(platform, memory_bytes, shape)
    matrix_bytes = (plan.store.layout == TABLE) * 8 * size**2
    assert estimate_peak_bytes(shape, plan.batch) + matrix_bytes <= memory_bytes
