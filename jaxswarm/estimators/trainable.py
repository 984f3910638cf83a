"""The four estimators, with the solver already imported.

Their own modules defer it, so that a loaded model predicts without JAX. A script that names an
estimator will fit it, and the import must not count against the first fit's ``time_limit``.
"""

import jaxswarm.search.run  # noqa: F401
from jaxswarm.estimators.svm import SVC, SVR
from jaxswarm.estimators.swarm_svm import SwarmSVC, SwarmSVR

__all__ = ["SVC", "SVR", "SwarmSVC", "SwarmSVR"]
