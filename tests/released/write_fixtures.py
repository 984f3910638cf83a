"""Write this directory's fixtures. Run it only with commit 6df8e54 (format version 1) imported.

PYTHONPATH=CHECKOUT_OF_6df8e54 python tests/released/write_fixtures.py
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from jaxswarm import SwarmSVC, SwarmSVR

DIRECTORY = Path(__file__).parent


def interrupt_search(progress):
    if progress.n_tried >= 15:
        raise ZeroDivisionError


def main():
    rng = np.random.default_rng(0)
    X, colors = rng.normal(size=(150, 4)) * [1, 10, 100, 1], rng.choice(["red", "blue"], 150)
    values = X[:, 0] + np.sin(X[:, 1] / 10) + 0.3 * rng.normal(size=150)
    labels = np.array(["low", "middle", "high"])[np.digitize(values, [-0.6, 0.6])]
    X_missing = np.where(rng.random(X.shape) < 0.03, np.nan, X)
    table = pd.DataFrame(X_missing, columns=list("abcd")).assign(color=colors)
    weighted = SwarmSVC(calibrate=True, class_weight={False: 1, True: 4})
    jobs = {
        "calibrated_table": (SwarmSVC(calibrate=True), table, labels),
        "weighted_calibrated": (weighted, X, values > 1),
        "regression": (SwarmSVR(), X, values),
    }
    arrays = {"X": X, "X_missing": X_missing, "colors": colors, "labels": labels, "values": values}
    for name, (model, features, y) in jobs.items():
        model.fit(features[:120], y[:120]).save(DIRECTORY / f"{name}.npz")
        arrays[f"{name}.score"] = model.score(features[120:], y[120:])
        for method in ("predict", "decision_function", "predict_proba"):
            if hasattr(model, method):
                arrays[f"{name}.{method}"] = getattr(model, method)(features[120:])
    np.savez(DIRECTORY / "expected.npz", allow_pickle=False, **arrays)

    searches = {"checkpoint": {}, "weighted_checkpoint": {"class_weight": {"high": 4}}}
    for name, options in searches.items():
        (path := DIRECTORY / f"{name}.npz").unlink(missing_ok=True)
        with suppress(ZeroDivisionError):
            SwarmSVC(callback=interrupt_search, **options).fit(X, labels, checkpoint=path)


if __name__ == "__main__":
    main()
