"""Device selection, and the scope of JAX's settings."""

import subprocess
import sys

import jax
import pytest

from jaxswarm import SVC, SwarmSVC, score_candidates

GLOBAL_STATE_SCRIPT = """
import os, jax, jax.numpy as jnp, threadpoolctl
from sklearn.datasets import load_wine
import scipy.linalg, scipy.stats, sklearn.model_selection

def get_global_state():
    return dict(jax.config.values), dict(os.environ), threadpoolctl.threadpool_info()

jnp.zeros(1)
expected = get_global_state()
from jaxswarm import SwarmSVC, minimize, nested_score
X, y = load_wine(return_X_y=True)
SwarmSVC(C=2**20, gamma=2**-12).fit(X, y).predict(X)
nested_score(SwarmSVC(C=2**20, gamma=2**-12), X, y, cv=10)
minimize(jnp.sum, [(0, 1)], max_iter=2)
assert get_global_state() == expected
assert jnp.zeros(1).dtype == jnp.float32
"""


def test_the_selected_device_is_reported(cancer):
    assert SVC(device="cpu").fit(*cancer).device_ == "cpu"
    assert SVC(device=jax.devices("cpu")[0]).fit(*cancer).device_ == "cpu"
    expected = "cpu" if jax.default_backend() == "cpu" else "cuda"
    assert score_candidates(*cancer, 1, 0.1).device.startswith(expected)


@pytest.mark.usefixtures("solver_disabled")
@pytest.mark.parametrize("device", ["cuda:99", "cpu:99", "abacus"])
def test_an_unavailable_device_raises_with_its_name(cancer, device):
    for estimator_class in (SVC, SwarmSVC):
        with pytest.raises(ValueError, match=f"device.*'{device}'"):
            estimator_class(device=device).fit(*cancer)


@pytest.mark.slow
def test_the_library_changes_no_global_setting_and_writes_no_file(tmp_path):
    subprocess.run([sys.executable, "-c", GLOBAL_STATE_SCRIPT], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())
