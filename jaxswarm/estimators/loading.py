"""`load`. Unlike `persistence`, which the estimators import, it knows all their classes."""

from jaxswarm.estimators.persistence import restore_estimator
from jaxswarm.estimators.svm import SVC, SVR
from jaxswarm.estimators.swarm_svm import SwarmSVC, SwarmSVR
from jaxswarm.formats.archive import open_archive
from jaxswarm.formats.atomic import FilePath
from jaxswarm.formats.stored_keys import MODEL_FORMAT
from jaxswarm.preprocessing.scaling import FeatureScaler
from jaxswarm.preprocessing.table import TableEncoder
from jaxswarm.svm.kernel import KernelFunction

_CLASSES = {
    cls.__name__: cls for cls in (TableEncoder, FeatureScaler, SVC, SVR, SwarmSVC, SwarmSVR)
}


def load(
    path: FilePath, *, kernel: KernelFunction | None = None
) -> SVC | SVR | SwarmSVC | SwarmSVR:
    """Read a model that ``save`` or ``jaxswarm tune -o`` wrote. No code is run from the file.

    Parameters
    ----------
    path : str or path-like
    kernel : callable, optional
        The model's callable kernel, which the file does not hold. Other models take none.

    Returns
    -------
    SVC, SVR, SwarmSVC or SwarmSVR
        The fitted estimator. It predicts on this machine's default device.

    Raises
    ------
    ValueError
        If the file is unreadable or damaged, is not a model, or has a newer format; or if
        ``kernel`` is not the function that the model was trained with.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).save(f"{directory}/model.npz")
    ...     load(f"{directory}/model.npz").predict([[4.5]])
    array([1])
    """
    with open_archive(path, MODEL_FORMAT) as content:
        return restore_estimator(content, _CLASSES, kernel)
