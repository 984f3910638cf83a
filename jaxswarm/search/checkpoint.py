"""Checkpoint files, from which an interrupted search resumes."""

import hashlib
import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxswarm.evaluation.candidate import Candidate
from jaxswarm.evaluation.trial import SolverStatus, Trial
from jaxswarm.evaluation.trial_cache import CheckpointState, TrialCache
from jaxswarm.evaluation.warm_start import Solution
from jaxswarm.formats.archive import open_archive, write_archive
from jaxswarm.formats.atomic import FilePath, require_writable
from jaxswarm.formats.stored_keys import CHECKPOINT_FORMAT, decode_record, encode_record
from jaxswarm.runtime.diagnostics import Diagnostic
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.svm.pairwise import FeatureMatrix

_MIN_WRITE_INTERVAL = 10.0  # seconds
MAX_SAVE_OVERHEAD = 0.05  # the fraction of a search's time that saving its state may take


def compute_fingerprint(arrays: Iterable[FeatureMatrix]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        is_dense = isinstance(array, np.ndarray)
        for part in [array] if is_dense else [array.indptr, array.indices, array.data]:
            # SciPy chooses between index types.
            digest.update(np.ascontiguousarray(part, None if is_dense else np.float64).data)
    return digest.hexdigest()


def _decode_state(stored_trials: list[Any], stored_solutions: list[Any]) -> CheckpointState:
    trials = [decode_record(Trial, stored) for stored in stored_trials]
    solutions = [decode_record(Solution, stored) for stored in stored_solutions]
    return CheckpointState(
        tuple(
            trial._replace(candidate=Candidate(*trial.candidate), status=SolverStatus(trial.status))
            for trial in trials
        ),
        tuple(s._replace(candidate=Candidate(*s.candidate)) for s in solutions),
    )


class Checkpoint(AbstractContextManager["Checkpoint"]):
    """The file at ``path``. As a context manager, it writes the latest state on exit.

    ``identity`` is all that a search must share with the one that wrote the file, except "scale".
    ``changed_defaults`` are its keys for which version 0.1.0 had other defaults on this data.
    """

    def __init__(
        self, path: FilePath, identity: dict[str, str], changed_defaults: Collection[str]
    ) -> None:
        self._path, self._identity, self._changed_defaults = Path(path), identity, changed_defaults
        self.diagnostics: list[Diagnostic] = []  # the first failed write; it never ends the search
        self._stored_identity: dict[str, str] = {}
        self._stored_states: dict[str, CheckpointState] = {}
        self._states: dict[str, CheckpointState] = {}
        with self._record_write_failure():
            require_writable(path)
        if os.path.isfile(path):
            with open_archive(path, CHECKPOINT_FORMAT) as content:
                self._stored_identity = dict(content["identity"])
                self._stored_states = {k: _decode_state(*v) for k, v in content["records"].items()}
        self._next_write_time = time.perf_counter() + _MIN_WRITE_INTERVAL

    def __exit__(self, *_: object) -> None:
        self._write()

    @property
    def stored_scaling(self) -> bool | None:
        return self._stored_identity.get("scale") != "False" if self._stored_identity else None

    def validate_identity(self, is_scaled: bool) -> None:
        """Raise `InputError` if the file belongs to another search.

        Version 0.1.0 stored no "scorer". If only its changed defaults differ, or if a custom scorer
        cannot be verified, its candidates are kept and scored again.
        """
        self._identity = identity = self._identity | {"scale": repr(is_scaled)}
        stored = self._stored_identity
        changed = [key for key, value in identity.items() if stored.get(key, value) != value]
        allowed = () if "scorer" in stored else self._changed_defaults
        if key := next((key for key in changed if key not in allowed), None):
            name = key.replace("scorer", "scoring")
            raise InputError(
                f"The checkpoint {self._path} belongs to another search, which differs in its "
                f"{name}. Repeat that search, or delete the file to start again.",
                *([] if name in ("data", "folds") else [name]),
                code=ErrorCode.CHECKPOINT_MISMATCH,
            )
        if changed or (stored and identity["scorer"] != stored.get("scorer", "")):
            self._stored_states = {
                kernel: CheckpointState(stale_candidates=tuple(state.candidates))
                for kernel, state in self._stored_states.items()
            }
        else:
            self._states = dict(self._stored_states)

    def open_trial_cache(self, kernel_name: str) -> TrialCache:
        state = self._stored_states.pop(kernel_name, CheckpointState())
        return TrialCache(state, partial(self._update_state, kernel_name))

    def remove(self) -> None:
        self._states = {}
        with self._record_write_failure():
            if os.path.isfile(self._path):
                self._path.unlink()

    def _update_state(self, kernel_name: str, state: CheckpointState) -> None:
        self._states[kernel_name] = state
        if (start_time := time.perf_counter()) >= self._next_write_time:
            self._write()
            interval = (time.perf_counter() - start_time) / MAX_SAVE_OVERHEAD
            self._next_write_time = time.perf_counter() + max(interval, _MIN_WRITE_INTERVAL)

    def _write(self) -> None:
        if records := {
            kernel: [list(map(encode_record, part)) for part in (state.trials, state.solutions)]
            for kernel, state in self._states.items()
        }:
            content = {"identity": self._identity, "records": records}
            with self._record_write_failure():
                write_archive(self._path, CHECKPOINT_FORMAT, content)

    @contextmanager
    def _record_write_failure(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            template = "The search continued without a current checkpoint. {cause}"
            diagnostic = Diagnostic("checkpoint_not_written", template, cause=str(error))
            self.diagnostics = self.diagnostics or [diagnostic]
