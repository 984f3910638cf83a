"""A trained SVM, and its decision values on new samples."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
lazy from scipy.sparse import csr_array

from jaxswarm.runtime.batching import round_to_bucket
from jaxswarm.runtime.concurrency import get_core_count
from jaxswarm.runtime.devices import Device, DeviceSpec, find_device, get_plan_platform
from jaxswarm.runtime.fork import has_jax_started
from jaxswarm.svm.kernel import Kernel
from jaxswarm.svm.kernel_matrix import call_kernel, choose_kernel_split, compute_pairwise_values
from jaxswarm.svm.pairs import sum_by_pair
from jaxswarm.svm.pairwise import FeatureMatrix, SplitSamples, to_dense
lazy from jaxswarm.svm.device_prediction import PaddedModel, bind_model

_MAX_BATCH_SIZE = 2048
_MAX_BATCH_CELLS = 2**21
_TILE_CELLS = 2**17  # kernel entries that NumPy computes at once; they fit a core's cache
# NumPy serves calls up to this estimated time: that of a compilation, or of a call to a GPU.
_MAX_HOST_SECONDS = {"cpu": 3.0, "gpu": 0.01}
# The float32 error of a decision value is far below this times Σ|β|·(1 + γ‖x‖²).
_FLOAT32_ERROR_BOUND = 1e-6
# Up to this γ‖x‖², cancellation in a distance costs no more digits than summing over the support.
_MAX_INEXACT_EXPONENT = 100

# From decision values (pairs, n) to a result with a leading axis of samples.
type Postprocessor = Callable[[np.ndarray], np.ndarray]
# From samples and ``use_float64`` to decision values (pairs, n).
type _BatchFunction = Callable[[SplitSamples, bool], np.ndarray]


def _choose_batch_size(width: int) -> int:
    return min(_MAX_BATCH_SIZE, round_to_bucket(_MAX_BATCH_CELLS // width))


class TrainedSVM:
    """A model in LIBSVM's arrangement and sign convention.

    Attributes
    ----------
    support_indices, support_vectors : ndarray
        Grouped by class. The vectors may be sparse. A precomputed kernel has only the indices.
    support_counts : ndarray of shape (classes,)
    coefficients : ndarray of shape (classes − 1, support vectors)
    intercepts : ndarray of shape (pairs,)
    """

    def __init__(
        self,
        kernel: Kernel,
        support_indices: np.ndarray,
        support_vectors: FeatureMatrix,
        support_counts: np.ndarray,
        coefficients: np.ndarray,
        intercepts: np.ndarray,
    ) -> None:
        self.kernel, self.coefficients, self.intercepts = kernel, coefficients, intercepts
        self.support_indices, self.support_vectors = support_indices, support_vectors
        self.support_counts = support_counts
        bounds = [0, *np.cumsum(support_counts).tolist()]
        self._class_slices = [slice(*ends) for ends in pairwise(bounds)]
        # The weights of many class pairs could be much larger than sparse support vectors.
        self._uses_weights = kernel.spec.is_linear and isinstance(support_vectors, np.ndarray)
        if self._uses_weights or kernel.spec.is_callable:
            return
        self._split = choose_kernel_split(support_vectors, kernel.spec)
        support = self._split.apply(support_vectors)
        # By column, the product with one sample is fast for few features too.
        dense = np.asarray(support.dense, order="F" if kernel.spec.is_euclidean else "C")
        self._support = support._replace(dense=dense)
        self._l1_norms = self._multiply_by_pair(np.abs(coefficients), np.ones((bounds[-1], 1)))

    @cached_property
    def linear_weights(self) -> np.ndarray:
        """(pairs, features) for a linear kernel; (pairs, support vectors) for a precomputed one."""
        if not self.kernel.spec.is_precomputed:
            return self._multiply_by_pair(self.coefficients, self.support_vectors)
        membership = np.repeat(np.eye(len(self.support_counts)), self.support_counts, axis=1)
        return sum_by_pair(membership[:, None] * self.coefficients[None])

    def _multiply_by_pair(self, coefficients: np.ndarray, values: FeatureMatrix) -> np.ndarray:
        """Each pair's weighted sum (pairs, k) of ``values`` (support vectors, k)."""
        terms = [coefficients[:, rows] @ values[rows] for rows in self._class_slices]
        return sum_by_pair(np.array(terms))

    def pad_for_device(self) -> PaddedModel:
        counts = self.support_counts
        is_valid = np.arange(round_to_bucket(int(counts.max()))) < counts[:, None]
        coefficients = np.zeros((*is_valid.shape, len(self.coefficients)))
        features = np.zeros((*is_valid.shape, len(self._split.center)))
        coefficients[is_valid], features[is_valid] = self.coefficients.T, self._support.dense
        return PaddedModel(coefficients.swapaxes(1, 2), features, self.intercepts, self.kernel)

    def compute_decision_values(
        self,
        features: FeatureMatrix,
        device: DeviceSpec,
        postprocess: Postprocessor,
        signs_only: bool = False,
    ) -> np.ndarray:
        """``postprocess`` of each batch's float64 decision values, joined along the first axis.

        With ``signs_only``, float32 is used for all samples where it gives the same signs.
        """
        sample_count, pair_count = features.shape[0], len(self.intercepts)
        if self.kernel.spec.is_callable:
            size = _choose_batch_size(max(len(self.support_indices), pair_count))
            batches = (features[i : i + size] for i in range(0, sample_count, size))
            return np.concatenate([postprocess(self._call_kernel(batch)) for batch in batches])
        if self._uses_weights:
            columns = self.support_indices if self.kernel.spec.is_precomputed else slice(None)
            size, intercepts = _choose_batch_size(pair_count), self.intercepts[:, None]
            batches = (features[i : i + size, columns] for i in range(0, sample_count, size))
            decisions = (self.linear_weights @ batch.T + intercepts for batch in batches)
            return np.concatenate(list(map(postprocess, decisions)))
        if sample_count == 1:
            return postprocess(self._compute_tile(self._split.apply(features)))
        size = _choose_batch_size(max(len(self._split.center), pair_count))
        use_float32 = signs_only and self.kernel.spec.is_gaussian and self._support.sparse is None
        chosen_device = self._choose_device(device, sample_count, use_float32)
        compute = self._bind_device(chosen_device, size) if chosen_device else self._compute_on_host

        def process_batch(start: int) -> np.ndarray:
            batch = self._split.apply(features[start : start + size])
            # Converting the support vectors costs about as much as a few samples in float64.
            if not use_float32 or len(batch.dense) < 64:
                return postprocess(compute(batch, True))
            decisions = compute(batch, False)
            if (uncertain := self._find_uncertain_signs(batch, decisions)).any():
                decisions[:, uncertain] = compute(batch.select(uncertain), True)
            return postprocess(decisions)

        if sample_count <= size:
            return process_batch(0)
        # A GPU gets a second thread, so that it computes while the host postprocesses a batch.
        is_gpu = chosen_device and chosen_device.platform != "cpu"
        with ThreadPoolExecutor(2 if is_gpu else get_core_count()) as pool:
            return np.concatenate(list(pool.map(process_batch, range(0, sample_count, size))))

    def _call_kernel(self, batch: FeatureMatrix) -> np.ndarray:
        """The callable gets both arguments in the support vectors' format, as in training."""
        convert = to_dense if isinstance(self.support_vectors, np.ndarray) else csr_array
        matrix = call_kernel(self.kernel.spec, convert(batch), self.support_vectors)
        return self.convert_to_decisions(matrix.T)

    def convert_to_decisions(self, pairwise_values: np.ndarray) -> np.ndarray:
        """Decision values (pairs, rows). It may overwrite ``pairwise_values`` (support, rows)."""
        entries = self.kernel.spec.compute_entries(pairwise_values, self.kernel, np.float64)
        return self._multiply_by_pair(self.coefficients, entries) + self.intercepts[:, None]

    def _choose_device(
        self, spec: DeviceSpec, sample_count: int, use_float32: bool
    ) -> Device | None:
        """None if NumPy is faster, the support vectors are sparse, or the distances are L1."""
        if self._support.sparse is not None or not self.kernel.spec.is_euclidean:
            return None
        support_count, feature_count = self._support.dense.shape
        entry_seconds = (4 if use_float32 else 10) * 1e-9 * (1 + feature_count / 200)
        seconds = sample_count * support_count * entry_seconds
        # Importing and starting JAX, only to look for a GPU, would take as long as compiling.
        limit = _MAX_HOST_SECONDS["gpu" if spec or has_jax_started() else "cpu"]
        if seconds <= limit:
            return None
        device = find_device(spec)
        return device if seconds > _MAX_HOST_SECONDS[get_plan_platform(device)] else None

    def _bind_device(self, device: Device, batch_size: int) -> _BatchFunction:
        compute = bind_model(self.pad_for_device(), device, batch_size)
        return lambda batch, use_float64: compute(batch.dense, use_float64)

    def _compute_on_host(self, batch: SplitSamples, use_float64: bool) -> np.ndarray:
        compute = self._compute_tile if use_float64 else self._bind_float32_tile()
        # With many features, BLAS needs a wider tile to amortise packing the support vectors.
        min_size = min(max(self.support_vectors.shape[1], 32), 256)
        size = max(_TILE_CELLS // (len(self.support_indices) + 1), min_size)
        tiles = (batch.select(slice(i, i + size)) for i in range(0, len(batch.dense), size))
        return np.hstack(list(map(compute, tiles)))

    def _compute_tile(self, queries: SplitSamples) -> np.ndarray:
        kernel, min_norm = self.kernel, _MAX_INEXACT_EXPONENT / float(self.kernel.gamma)
        values = compute_pairwise_values(kernel.spec, self._support, queries, min_norm)
        return self.convert_to_decisions(values)

    # An overflow gives NaN or a very large error bound, and so a recomputation in float64.
    @np.errstate(all="ignore")
    def _bind_float32_tile(self) -> Callable[[SplitSamples], np.ndarray]:
        """Gaussian exponents in one product: [√2γ·x, −γ‖x‖², 1] times [√2γ·x′, 1, −γ‖x′‖²]."""
        gamma, coefficients = self.kernel.gamma, self.coefficients.astype(np.float32)

        def augment_rows(samples: SplitSamples, norm_column: int) -> np.ndarray:
            rows = np.ones((len(samples.dense), samples.dense.shape[1] + 2), np.float32)
            rows[:, :-2] = np.sqrt(2 * gamma) * samples.dense
            rows[:, norm_column] = -gamma * samples.squared_norms
            return rows

        @np.errstate(all="ignore")
        def compute_tile(support: np.ndarray, queries: SplitSamples) -> np.ndarray:
            exponents = support @ augment_rows(queries, -1).T
            np.minimum(exponents, 0, out=exponents)
            entries = np.expm1(exponents, out=exponents)
            return self._multiply_by_pair(coefficients, entries) + self.intercepts[:, None]

        return partial(compute_tile, augment_rows(self._support, -2))

    def _find_uncertain_signs(self, batch: SplitSamples, decisions: np.ndarray) -> np.ndarray:
        """A mask of the samples for which float32 may have changed the sign of a decision value."""
        scale = 1 + self.kernel.gamma * batch.squared_norms
        error_bounds = _FLOAT32_ERROR_BOUND * self._l1_norms * scale
        return ~np.all(np.abs(decisions) > error_bounds, axis=0)
