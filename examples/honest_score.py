"""Selection bias: on random data, best_score_ is above chance and nested_score is not."""

import warnings

import numpy as np

from jaxswarm import DiagnosisWarning, SwarmSVC, nested_score

warnings.simplefilter("ignore", DiagnosisWarning)  # it reports that the data has no signal
generator = np.random.default_rng(0)
y = np.arange(60) % 2
datasets = [generator.normal(size=(60, 10)) for _ in range(20)]

selection = np.mean([SwarmSVC().fit(X, y).best_score_ for X in datasets])
nested = np.mean([nested_score(SwarmSVC(), X, y).mean for X in datasets])
print(f"mean over 20 random datasets: selection score {selection:.3f}, nested score {nested:.3f}")
