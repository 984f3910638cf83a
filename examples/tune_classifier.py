"""Tune an SVM, and score it on a held-out test set."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from jaxswarm import SwarmSVC

X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = SwarmSVC().fit(X_train, y_train)
print(f"{model.n_evaluations_} candidates on {model.device_}; the best is {model.best_params_}")
print(f"selection score {model.best_score_:.3f}, test accuracy {model.score(X_test, y_test):.3f}")
