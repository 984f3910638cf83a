"""Select genes inside each fold, so that the score is not inflated by the selection."""

import numpy as np
from sklearn.feature_selection import SelectKBest

from jaxswarm import SwarmSVC, nested_score

# Generated expression of 2,000 genes in 80 patients. The first ten genes differ in responders.
generator = np.random.default_rng(0)
is_responder = np.arange(80) % 2 == 1
X = generator.normal(size=(80, 2000))
X[is_responder, :10] += 1

model = SwarmSVC(preprocessor=SelectKBest(), preprocessor_params={"k": [10, 100]})
result = nested_score(model, X, is_responder, cv=3)
print(f"accuracy on new patients {result.mean:.3f} ± {result.standard_error:.3f}")

selector = model.fit(X, is_responder).best_estimator_["preprocessor"]
print("selected:", *(f"gene_{index}" for index in selector.get_support(indices=True)))
