"""Predict activity from molecular fingerprints, for scaffolds that training did not see."""

import numpy as np

from jaxswarm import SwarmSVC, nested_score

# Generated fingerprints of 1,024 bits. With RDKit, use GetFingerprintAsNumPy for each molecule.
generator = np.random.default_rng(0)
scaffold = generator.integers(40, size=240)
scaffold_bits = generator.random((40, 1024)) < 0.02
fragment_bits = generator.random((12, 1024)) < 0.01
has_fragment = generator.random((240, 12)) < 0.3
X = scaffold_bits[scaffold] | (has_fragment @ fragment_bits)
is_active = has_fragment[:, :3].sum(axis=1) + generator.normal(0, 0.5, 240) > 1.5

# Molecules of one scaffold stay in one fold. The Tanimoto kernel takes bits or counts, unscaled.
model = SwarmSVC(kernel="tanimoto", scoring="roc_auc")
result = nested_score(model, X, is_active, groups=scaffold)
print(f"AUC on new scaffolds {result.mean:.3f} ± {result.standard_error:.3f}")

scores = model.fit(X, is_active, groups=scaffold).decision_function(X[:5])
print("five molecules, most likely active first:", np.argsort(-scores))
