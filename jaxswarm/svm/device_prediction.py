"""Decision values in JAX, for predictions that are large enough to amortise a compilation."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxswarm.runtime.batching import AnyArray, VmapAxes
from jaxswarm.runtime.compilation import CachedProgram
from jaxswarm.runtime.devices import Device, Platform, device_scope, get_plan_platform
from jaxswarm.svm.config import SINGLE_PROBLEM_CONFIG, SolverConfig
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.kernel_products import needs_direct_distances, pack_queries
from jaxswarm.svm.pairs import compute_pair_decisions
from jaxswarm.svm.sample_store import SampleStore, prepend_norms

_GPU_CLASS_CHUNK = 16


class PaddedModel(NamedTuple):
    """Support vectors by class, padded with zero coefficients to one length c."""

    coefficients: AnyArray  # (classes, classes − 1, c)
    features: AnyArray  # (classes, c, d), less the center
    intercepts: AnyArray  # (pairs,)
    kernel: Kernel


@CachedProgram
def predict_batch(
    model: PaddedModel,
    features: Array,
    count: Array,
    use_float64: Array,
    *,
    class_chunk: int,
    config: SolverConfig,
) -> Array:
    """Decision values (pairs, n), valid for the first ``count`` of the centred ``features``."""
    class_count, class_size, feature_count = model.features.shape
    rows = jnp.concat([model.features.reshape(-1, feature_count), features])
    rows = prepend_norms(rows, model.kernel.spec.is_radial)
    store = SampleStore(rows.ravel(), rows.shape[1], 0)
    config = replace(config, store_layouts=(rows.shape[1],))
    support, samples = jnp.split(jnp.arange(len(rows), dtype=jnp.int32), [class_count * class_size])
    queries = pack_queries(store, samples, count, model.kernel, config)
    arrays = model.coefficients, support.reshape(class_count, class_size), model.intercepts
    return compute_pair_decisions(*arrays, queries, use_float64, class_chunk, config, VmapAxes())


def plan_prediction(platform: Platform, class_count: int) -> tuple[int, SolverConfig]:
    """The classes that are vmapped together, and the tile sizes."""
    if platform == "gpu":
        # Query tiles stay narrow, or each uncertain sample would cost a whole batch of float64.
        return _GPU_CLASS_CHUNK, SolverConfig(support_tile=4096)
    return 1, SINGLE_PROBLEM_CONFIG if class_count == 1 else SolverConfig()


def bind_model(
    model: PaddedModel, device: Device, batch_size: int
) -> Callable[[np.ndarray, bool], np.ndarray]:
    """A function from centred features and ``use_float64`` to decision values (pairs, n)."""
    class_chunk, config = plan_prediction(get_plan_platform(device), len(model.features))
    use_direct_distances = model.kernel.spec.is_radial and needs_direct_distances(
        model.kernel.gamma,
        np.vecdot(model.features, model.features).max(),
        np.abs(model.coefficients).max(),
    )
    config = replace(config, use_direct_distances=bool(use_direct_distances))
    with device_scope(device):
        model = jax.device_put(model, device)

    def compute_batch(features: np.ndarray, use_float64: bool) -> np.ndarray:
        padded = np.zeros((batch_size, features.shape[1]))
        padded[: len(features)] = features
        arguments = model, padded, np.int32(len(features)), np.bool_(use_float64)
        with device_scope(device):
            decisions = predict_batch(*arguments, class_chunk=class_chunk, config=config)
            return np.array(np.asarray(decisions)[:, : len(features)])

    return compute_batch
