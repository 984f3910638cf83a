"""Exception and warning classes."""

from enum import StrEnum, auto


class ErrorCode(StrEnum):
    INVALID_DATA = auto()
    INVALID_PARAMETER = auto()
    UNDEFINED_SCORE = auto()
    LIMIT_EXCEEDED = auto()
    FILE_ERROR = auto()
    CHECKPOINT_MISMATCH = auto()
    MISSING_DEPENDENCY = auto()
    CLUSTER_UNAVAILABLE = auto()
    WORKER_KILLED = auto()


class JaxswarmError(Exception):
    """An error that the caller can correct. Its message names the cause.

    Attributes
    ----------
    api_names : tuple of str
        The library's parameters and other names that occur in the message. The command prints
        them as its flags.
    code : ErrorCode
        By default, INVALID_PARAMETER if there are ``api_names`` and otherwise INVALID_DATA.
    """

    def __init__(self, message: str, *api_names: str, code: ErrorCode | None = None) -> None:
        super().__init__(message)
        self.api_names = api_names
        self.code = code or (ErrorCode.INVALID_PARAMETER if api_names else ErrorCode.INVALID_DATA)


class InputError(JaxswarmError, ValueError):
    """Invalid data, an invalid parameter or an unusable file."""


class ClusterError(JaxswarmError, ConnectionError):
    """A cluster is unreachable, or lost a job."""


class DiagnosisWarning(UserWarning):
    """Warns that a model, its search or its input is likely to give misleading results.

    The warnings of a search are also listed in the estimator's ``diagnosis_``.

    Examples
    --------
    >>> import warnings
    >>> from jaxswarm import SVC
    >>> model = SVC().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> with warnings.catch_warnings(action="ignore", category=DiagnosisWarning):
    ...     model.predict([[1000]]).shape  # far outside the training range
    (1,)
    """
