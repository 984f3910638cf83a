"""Decode a stimulus from EEG at each time point, for subjects that training did not see."""

import warnings

import numpy as np

from jaxswarm import DiagnosisWarning, SwarmSVC, nested_score_batch

warnings.simplefilter("ignore", DiagnosisWarning)  # it reports the time points without a signal

# Generated epochs, in the shape of MNE's Epochs.get_data(): (epochs, channels, times).
generator = np.random.default_rng(0)
times = [0, 100, 200]  # milliseconds
subject, stimulus = np.repeat(np.arange(10), 12), np.arange(120) % 2
epochs = generator.normal(size=(120, 16, 3)) + generator.normal(0, 0.5, (10, 16, 1))[subject]
epochs[stimulus == 1, :4, 1:] += 1.2  # a response in four channels, from 100 ms

# One problem for each time point. Add n_permutations=999 for result.p_value_corrected.
model = SwarmSVC(scoring="roc_auc")
result = nested_score_batch(model, epochs.transpose(2, 0, 1), stimulus, groups=subject, cv=3)
for time, auc, error in zip(times, result.mean, result.standard_error, strict=True):
    print(f"{time:4} ms: AUC {auc:.2f} ± {error:.2f}")
