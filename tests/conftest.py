"""Shared data and settings."""

import gc
import os
import shutil
import tempfile
import time

import jax
import numpy as np
import pytest
from hypothesis import settings
from sklearn import datasets
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from jaxswarm.cli.app import app
from jaxswarm.runtime import process_pool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Traces accumulate as millions of objects, which each full collection would walk.
gc.set_threshold(50_000, 20, 100)


def pytest_configure(config):
    """The run's processes share what they compile, in a directory that lasts as long as the run."""
    if "JAXSWARM_CACHE_DIR" not in os.environ:
        directory = os.environ["JAXSWARM_CACHE_DIR"] = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))


@pytest.fixture(autouse=True)
def unfreeze_gc():
    """A command freezes the collector's objects, which hides Hypothesis's own from it."""
    yield
    gc.unfreeze()


def standardize(X, y):
    return StandardScaler().fit_transform(X), y


@pytest.fixture(scope="session")
def cancer():
    """Nearly separable, and with more samples than the smallest working set."""
    return standardize(*datasets.load_breast_cancer(return_X_y=True))


@pytest.fixture(scope="session")
def noisy(cancer):
    """The same shape, with few informative features, label noise and conflicting duplicates."""
    X, y = datasets.make_classification(
        *cancer[0].shape,
        n_informative=3,
        n_redundant=25,
        flip_y=0.2,
        weights=[0.37],
        random_state=0,
    )
    X[:10] = X[10:20]
    return standardize(X, y)


@pytest.fixture(scope="session")
def wine():
    return standardize(*datasets.load_wine(return_X_y=True))


@pytest.fixture(scope="session")
def four_classes():
    """Overlapping classes of unequal size, where votes can tie."""
    X, y = datasets.make_blobs([70, 20, 45, 30], 3, cluster_std=5.0, random_state=1)
    order = np.random.default_rng(0).permutation(len(y))
    return standardize(X[order], y[order])


@pytest.fixture(scope="session")
def diabetes():
    """A noisy regression, with targets from 25 to 346."""
    return standardize(*datasets.load_diabetes(return_X_y=True))


@pytest.fixture(scope="session")
def rare(cancer):
    """Classes of 95:5 that overlap, in the shape of ``cancer``."""
    return standardize(
        *datasets.make_classification(
            *cancer[0].shape, n_informative=4, n_redundant=24, weights=[0.95], random_state=3
        )
    )


@pytest.fixture
def solver_disabled(monkeypatch):
    """Fail the test if it reaches the solver, and so any compilation."""
    monkeypatch.setattr(
        "jaxswarm.evaluation.executor.Executor.__init__", lambda *_: pytest.fail("ran the solver")
    )


@pytest.fixture
def immediate_processes(monkeypatch):
    """Start worker processes after the first job, and let later jobs wait until they are ready."""

    def wait_for_startup(worker):
        while not poll_startup(worker):
            time.sleep(0.02)
        return True

    poll_startup = process_pool._Worker.poll_startup
    monkeypatch.setattr(process_pool._Worker, "poll_startup", wait_for_startup)
    monkeypatch.setattr(process_pool.AdaptiveProcessPool, "_record_finished_job", lambda _: True)


@pytest.fixture(scope="session")
def wine_dataframe():
    """The wines as a user's table: an id, text, missing cells, and text labels."""
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    table = X.iloc[:, :8].assign(
        region=np.array(["north", "south", "Côte d'Or"])[(y + (X.index % 4 == 0)) % 3],
        oak=np.where(X["proline"] > 700, "yes", "none"),
        grape=np.array(["Barolo", "Grignolino, dry", "Barbera"])[y],
    )
    table.loc[::17, "ash"], table.loc[5::40, "region"] = np.nan, np.nan
    table.insert(0, "sample_id", 1000 + 3 * X.index)
    return table


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in an empty directory, and check its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, code=0):
        argv = [command, *map(str, arguments)]
        result = CliRunner().invoke(app, argv, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run
